"""Builds the C files of this folder on first use, and calls them. They are never required."""

import ctypes
import hashlib
import platform
import shutil
import subprocess
import warnings
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from capsight.errors import CapsightError
from capsight.io.atomic import replacing
from capsight.io.places import cache_folder

SOURCES = Path(__file__).parent
FLAGS = ["-O2", "-std=gnu11", "-shared", "-fPIC", "-fopenmp", "-fno-math-errno", "-mfma"]
FLAGS += ["-fno-predictive-commoning"]  # It keeps scalars in registers that the vectors need.
# Named sets, never `-march=native`: machines with different CPUs may share a cache folder.
INSTRUCTIONS = {"AVX2": ["-mavx2"], "AVX512": ["-mavx512f", "-mavx512dq", "-mavx512vl"]}


def usable(dtype: torch.dtype, *tensors: Tensor) -> bool:
    """Whether the kernels can work on these tensors in `dtype`, with no tracer to miss it."""
    if torch.compiler.is_compiling() or torch._C._is_tracing():
        return False
    watched = (
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.autograd.forward_ad._current_level >= 0
    )
    return not watched and all(map(_is_in_memory, tensors)) and library(dtype) is not None


def can_infer(*tensors: Tensor) -> bool:
    """Whether these are float32 for the kernels, and no gradient is wanted of them."""
    learning = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    narrow = all(t.dtype == torch.float32 for t in tensors)
    return narrow and not learning and usable(torch.float32, *tensors)


def _is_in_memory(tensor: Tensor) -> bool:
    plain = type(tensor) in (Tensor, nn.Parameter) and torch._C._has_storage(tensor)
    return plain and tensor.is_cpu and tensor.numel() > 0


def run(kernel: str, dtype: torch.dtype, *arguments: Tensor | int) -> None:
    """Nothing is checked: the caller answers for the shapes, strides and types."""
    words = [a.data_ptr() if isinstance(a, Tensor) else a for a in arguments]
    getattr(library(dtype), kernel)(*map(ctypes.c_long, words))


def lanes() -> int:
    """Floats in one of the kernels' vectors."""
    return int(library(torch.float32).lanes())  # type: ignore[union-attr]


@cache
def library(dtype: torch.dtype) -> ctypes.CDLL | None:
    flags = flags_for(dtype, torch.backends.cpu.get_cpu_capability())
    return build(flags) if flags else None


def flags_for(dtype: torch.dtype, instructions: str) -> list[str] | None:
    if platform.system() != "Linux" or instructions not in INSTRUCTIONS:
        return None
    # torch believes ATEN_CPU_CAPABILITY, so ask the CPU as well.
    cpu = torch.cpu.get_capabilities()
    if not (cpu.get("fma3") and cpu.get("avx2" if instructions == "AVX2" else "avx512_vl")):
        return None
    flags = FLAGS + INSTRUCTIONS[instructions]
    if dtype == torch.bfloat16 and instructions == "AVX512" and cpu.get("avx512_bf16"):
        return [*flags, "-mavx512bf16", "-DBFLOAT16"]
    return flags if dtype == torch.float32 else None


def build(flags: list[str]) -> ctypes.CDLL | None:
    sources = sorted(SOURCES.glob("*.[ch]"))
    recipe = repr([flags, platform.libc_ver(), *map(Path.read_bytes, sources)])
    path = cache_folder() / "kernels" / f"{hashlib.sha256(recipe.encode()).hexdigest()[:20]}.so"
    try:
        if not path.exists():
            if not (gcc := shutil.which("gcc")):
                return None
            with replacing(path) as draft:
                command = [gcc, *flags, *map(str, SOURCES.glob("*.c")), "-o", str(draft)]
                subprocess.run(command, check=True, capture_output=True)
        return ctypes.CDLL(str(path))
    except (CapsightError, OSError, subprocess.CalledProcessError) as error:
        warnings.warn(f"Capsule layers run without their compiled kernels: {error}", stacklevel=1)
        return None
