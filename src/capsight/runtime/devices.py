"""The device, the precision and the processes, as the machine and the environment offer them."""

import ctypes
import os
import platform
from typing import TYPE_CHECKING

import torch

from capsight.errors import CapsightError

if TYPE_CHECKING:
    from accelerate import Accelerator


def default_device() -> torch.device:
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    present = [name for name, found in available.items() if found]
    return torch.device(_chosen("CAPSIGHT_DEVICE", present, default=present[0]))


def compute_dtype(device: torch.device, exact: bool = False) -> torch.dtype:
    """bfloat16 where it is native. Where it is emulated, it is slower than float32."""
    if exact:
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    names = {"float32": torch.float32, "bfloat16": torch.bfloat16}
    return names[_chosen("CAPSIGHT_PRECISION", list(names), "bfloat16" if native else "float32")]


def autocast(device: torch.device) -> torch.autocast:
    enabled = compute_dtype(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def start_processes() -> "Accelerator":
    """Joins the other processes of a `torchrun` or `accelerate launch`, if there are any."""
    from accelerate import Accelerator

    # Without `cpu=True`, CPU processes would each train alone, silently.
    return Accelerator(cpu=default_device().type == "cpu", mixed_precision="no")


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system at once, and each step then pays page faults to
    get them again. In a virtual machine those can take as long as the arithmetic."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # From malloc.h.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**29)


def _chosen(variable: str, choices: list[str], default: str) -> str:
    choice = os.environ.get(variable, "").lower() or default
    if choice not in choices:
        raise CapsightError(f"{variable}={choice}: this machine offers {' or '.join(choices)}.")
    return choice
