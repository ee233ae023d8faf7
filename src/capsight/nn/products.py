"""Matrix products for the fast paths, through the CPU library that is fastest at them."""

from functools import cache

import torch
from torch import Tensor


@cache
def _onednn_is_faster() -> bool:
    """torch's float32 products go through MKL, which leaves AVX-512 unused on AMD's CPUs."""
    cpu = torch.cpu.get_capabilities()
    amd_avx512 = "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f", False)
    return bool(amd_avx512 and torch.backends.mkldnn.is_available())


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two matrices or two stacks of them, outside autograd."""
    if not (left.is_cpu and left.dtype == torch.float32 and _onednn_is_faster()):
        return left @ right
    if left.ndim == 3:
        return torch.stack([matmul(*pair) for pair in zip(left, right, strict=True)])
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return product
