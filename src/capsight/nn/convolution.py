"""Chooses the fastest way to one convolution. Shapes: B batch, C input channels."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from capsight.nn import fourier
from capsight.nn.functional import autocast_dtype
from capsight.nn.products import matmul

# The kernel's transform is paid once a call, so a small batch is better off without.
SMALLEST_FOURIER_BATCH = 40


def fast_conv2d(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """What `conv(x)` gives, for a convolution without padding, dilation or groups."""
    convolve: Callable[[Tensor], Tensor] = conv
    fits = x.ndim == 4 and all(n >= k for n, k in zip(x.shape[2:], conv.kernel_size, strict=True))
    if (
        not (x.is_cpu and fits and x.shape[1] == conv.weight.shape[1])
        or torch.compiler.is_compiling()
    ):
        return convolve(x)
    outputs, positions = map(math.prod, _sizes(x, conv))
    if 0 < len(x) * outputs < conv.out_channels // 2:
        return unfolded_conv2d(x, conv)
    # Multiply-adds for one input channel of one image. The transforms count double, being
    # bound by memory.
    direct = outputs * math.prod(conv.kernel_size) * conv.out_channels
    fourier = 1.5 * positions * math.prod(conv.stride) * (conv.out_channels + 2 * positions)
    if len(x) >= SMALLEST_FOURIER_BATCH and 2 * fourier < direct:
        return fourier_conv2d(x, conv)
    return convolve(x)


def unfolded_conv2d(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """For few output positions: reads the weights in place, where `conv` would repack them."""
    (rows, columns), (down, across) = conv.kernel_size, conv.stride
    patches = x.contiguous().unfold(2, rows, down).unfold(3, columns, across)
    patches = patches.permute(0, 2, 3, 1, 4, 5)  # [B, H', W', C, rows, columns]
    as_given = autocast_dtype(x) == x.dtype == conv.weight.dtype
    multiply = matmul if as_given and not torch.is_grad_enabled() else torch.matmul
    out = multiply(conv.weight.flatten(1), patches.flatten(3).flatten(0, 2).T)
    return _with_bias(out.unflatten(1, patches.shape[:3]).transpose(0, 1), conv)


def fourier_conv2d(x: Tensor, conv: nn.Conv2d) -> Tensor:
    dtype = autocast_dtype(x)
    return _with_bias(fourier.convolve(x.to(dtype), conv.weight.to(dtype), conv.stride), conv)


def _with_bias(out: Tensor, conv: nn.Conv2d) -> Tensor:
    return out if conv.bias is None else out + conv.bias.to(out.dtype)[:, None, None]


def _sizes(x: Tensor, conv: nn.Conv2d) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Rows and columns of the output, and of one phase of the input."""
    axes = list(zip(x.shape[2:], conv.kernel_size, conv.stride, strict=True))
    output = tuple((size - kernel) // stride + 1 for size, kernel, stride in axes)
    return output, tuple(n + (k - 1) // s for n, (_, k, s) in zip(output, axes, strict=True))
