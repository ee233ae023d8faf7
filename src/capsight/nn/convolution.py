"""A strided convolution through the discrete Fourier transform, in real matrix products.

A convolution of stride s is the sum of s² convolutions of stride 1, one for each phase of the
input. In the frequency domain each of those is a product at every frequency, and a complex product
takes three real ones. The paper's 9x9 layer becomes 148 matrix products, a fifth of the arithmetic.

Shapes: B batch, C input channels, O output channels, P products.
"""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from capsight.nn.functional import autocast_dtype
from capsight.nn.products import matmul

# The kernel's transform is paid once a call, so a small batch is better off without.
SMALLEST_FOURIER_BATCH = 40
# Larger temporaries leave the cache, and the allocator maps them anew each time.
BAND_BYTES = 20_000_000


def fast_conv2d(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """What `conv(x)` gives, for a convolution without padding, dilation or groups."""
    convolve: Callable[[Tensor], Tensor] = conv
    fits = x.ndim == 4 and all(n >= k for n, k in zip(x.shape[2:], conv.kernel_size, strict=True))
    if not (x.is_cpu and fits) or torch.compiler.is_compiling():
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
    output, (rows, columns) = _sizes(x, conv)
    height, width = rows * conv.stride[0], columns * conv.stride[1]
    x = x.to(autocast_dtype(x))
    if x.shape[2:] != (height, width):  # What is added or cut reaches no output.
        x = nn.functional.pad(x, (0, width - x.shape[3], 0, height - x.shape[2]))
    inputs, taps, outputs = _transforms(rows, columns, x.dtype)
    transforms = _Transforms(inputs, taps, outputs[:, : output[0], : output[1]])
    out = _Fourier.apply(x, conv.weight, transforms, conv.stride)  # type: ignore[no-untyped-call]
    return _with_bias(out, conv)


def _with_bias(out: Tensor, conv: nn.Conv2d) -> Tensor:
    return out if conv.bias is None else out + conv.bias.to(out.dtype)[:, None, None]


def _sizes(x: Tensor, conv: nn.Conv2d) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Rows and columns of the output, and of one phase of the input."""
    axes = list(zip(x.shape[2:], conv.kernel_size, conv.stride, strict=True))
    output = tuple((size - kernel) // stride + 1 for size, kernel, stride in axes)
    return output, tuple(n + (k - 1) // s for n, (_, k, s) in zip(output, axes, strict=True))


class _Transforms(NamedTuple):
    """Each is [P, rows, columns]. outputsᵀ (inputs x * taps w) is the correlation of x with w."""

    inputs: Tensor
    taps: Tensor
    outputs: Tensor


@lru_cache(maxsize=16)
def _transforms(rows: int, columns: int, dtype: torch.dtype) -> _Transforms:
    y, x = np.mgrid[:rows, :columns]
    planes = []
    for u, v in product(range(rows), range(columns)):
        angle = 2 * np.pi * (u * y / rows + v * x / columns)
        cos, sin = np.cos(angle), np.sin(angle)
        mirror = (-u % rows, -v % columns)
        if (u, v) == mirror:  # A real frequency.
            planes.append((cos, cos, cos / 2))
        elif (u, v) < mirror:  # Its mirror image is its conjugate, and adds as much again.
            planes += [(cos - sin, cos, cos - sin), (cos, sin - cos, -sin), (sin, cos + sin, cos)]
    inputs, taps, outputs = map(np.array, zip(*planes, strict=True))
    matrices = inputs, taps, outputs * 2 / (rows * columns)
    return _Transforms(*(torch.from_numpy(matrix).to(dtype) for matrix in matrices))


def _to_planes(transform: Tensor, grid: Tensor) -> Tensor:
    """[rows, columns, m, n] to [P, m, n]"""
    rows, columns, *rest = grid.shape
    matrix = transform[:, :rows, :columns].flatten(1)
    return matmul(matrix, grid.view(rows * columns, -1)).view(-1, *rest)


def _to_grid(transform: Tensor, planes: Tensor, size: torch.Size) -> Tensor:
    """The transpose of `_to_planes`."""
    rows, columns = size
    matrix = transform[:, :rows, :columns].flatten(1).T.contiguous()
    return matmul(matrix, planes.flatten(1)).view(rows, columns, *planes.shape[1:])


def _phases(stride: tuple[int, ...], taps: Tensor) -> list[tuple[slice, slice]]:
    """Slices of [rows, columns, ...]. A stride wider than the kernel leaves some phases out."""
    starts = product(range(min(stride[0], len(taps))), range(min(stride[1], taps.shape[1])))
    return [(slice(y, None, stride[0]), slice(x, None, stride[1])) for y, x in starts]


def _bands(to: _Transforms, plane: int) -> list[_Transforms]:
    """Groups of planes, of `plane` elements each, that are small enough to work on at once."""
    count = math.ceil(len(to.inputs) * plane * to.inputs.itemsize / BAND_BYTES)
    return [_Transforms(*band) for band in zip(*(m.chunk(count) for m in to), strict=True)]


def _total(parts: Iterable[Tensor]) -> Tensor:
    return reduce(Tensor.add_, parts)


class _Fourier(torch.autograd.Function):
    """Works on one phase and band at a time. The kernel's planes are large, and are made again
    for the backward pass, which costs less than keeping them."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, to: _Transforms, stride: tuple[int, ...]
    ) -> Tensor:
        taps = weight.to(x.dtype).permute(2, 3, 0, 1).contiguous()  # [rows, columns, O, C]
        bands = _bands(to, x.shape[1] * max(len(x), len(weight)))
        sums = [x.new_zeros(len(band.inputs), len(x), len(weight)) for band in bands]  # [P, B, O]
        kept = []
        for phase in _phases(stride, taps):
            grid, kernel = x.permute(2, 3, 0, 1)[phase].contiguous(), taps[phase].contiguous()
            for band, planes in zip(bands, sums, strict=True):
                inputs = _to_planes(band.inputs, grid)  # [P, B, C]
                planes += matmul(inputs, _to_planes(band.taps, kernel).mT)
                kept += [inputs] if ctx.needs_input_grad[1] else []
        ctx.save_for_backward(taps, *kept)
        ctx.bands, ctx.stride, ctx.shape = bands, stride, x.shape
        size = to.outputs.shape[1:]
        out = _total(_to_grid(b.outputs, p, size) for b, p in zip(bands, sums, strict=True))
        return out.permute(2, 3, 0, 1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        taps, *kept = ctx.saved_tensors
        d_out = d_out.permute(2, 3, 0, 1).contiguous()
        bands = [(band, _to_planes(band.outputs, d_out)) for band in ctx.bands]  # [P, B, O]
        phases, d_x, d_weight = _phases(ctx.stride, taps), None, None
        if ctx.needs_input_grad[0]:
            d_x = torch.empty(ctx.shape, dtype=taps.dtype, memory_format=torch.channels_last)
            if len(phases) < math.prod(ctx.stride):
                d_x.zero_()
            for phase in phases:
                d_grid, kernel = d_x.permute(2, 3, 0, 1)[phase], taps[phase].contiguous()
                d_inputs = ((band, matmul(d, _to_planes(band.taps, kernel))) for band, d in bands)
                d_grid.copy_(_total(_to_grid(b.inputs, d, d_grid.shape[:2]) for b, d in d_inputs))
        if ctx.needs_input_grad[1]:
            d_taps, inputs = torch.empty_like(taps), iter(kept)
            bands = [(band, d.mT.contiguous()) for band, d in bands]  # [P, O, B]
            for phase in phases:
                size = taps[phase].shape[:2]
                d_kernel = (_to_grid(b.taps, matmul(d, next(inputs)), size) for b, d in bands)
                d_taps[phase] = _total(d_kernel)
            d_weight = d_taps.permute(2, 3, 0, 1).contiguous()
        return d_x, d_weight, None, None
