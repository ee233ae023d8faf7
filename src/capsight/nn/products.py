"""Matrix products for the fast paths, outside autograd, by whatever is fastest at them here."""

from functools import cache

import torch
from torch import Tensor, nn

from capsight.nn import kernels


@cache
def _onednn_is_faster() -> bool:
    """torch's float32 products go through MKL, which leaves AVX-512 unused on AMD's CPUs."""
    amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return amd and avx512 and torch.backends.mkldnn.is_available()


def matmul(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`left @ right` for two matrices."""
    if not (left.is_cpu and left.dtype == torch.float32 and _onednn_is_faster()):
        return torch.mm(left, right, out=out)
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return product if out is None else out.copy_(product)


def multiply(left: Tensor, right: Tensor, out: Tensor, add: bool = False) -> Tensor:
    """Writes or adds [P, M, K] @ [P, K, N] to `out`: contiguous matrices, all of one type."""
    assert (*left.shape, out.shape[2]) == (*out.shape[:2], *right.shape[1:])
    if kernels.usable(out.dtype, left, right, out):
        if out.dtype == torch.bfloat16 and right.shape[1] % 2:
            left, right = nn.functional.pad(left, (0, 1)), nn.functional.pad(right, (0, 0, 0, 1))
        stacks = left, left.stride(0), right, right.stride(0), out, out.stride(0)
        sizes = *left.shape, right.shape[2]
        kernels.run("product", out.dtype, *sizes, *stacks, add, torch.get_num_threads())
    elif out.dtype == torch.float32 and _onednn_is_faster():
        for a, b, plane in zip(left, right, out, strict=True):
            (plane.add_ if add else plane.copy_)(matmul(a, b))
    else:
        out.baddbmm_(left, right, beta=int(add))
    return out


def transposed(stack: Tensor) -> Tensor:
    """[P, M, N] to a new contiguous [P, N, M]."""
    out = stack.new_empty(stack.mT.shape)
    if not kernels.usable(stack.dtype, stack):
        return out.copy_(stack.mT)
    threads = torch.get_num_threads()
    kernels.run("transpose", stack.dtype, *stack.shape, stack.contiguous(), out, threads)
    return out
