"""A strided convolution as matrix products between the planes of `planes.py`.

A convolution of stride s is the sum of s² convolutions of stride 1, one for each phase of the
input. The paper's 9x9 layer then needs under a fifth of the arithmetic.

Shapes: B batch, C input channels, O output channels, P planes.
"""

import math
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from capsight.nn.grids import Planes
from capsight.nn.planes import Transforms, transforms
from capsight.nn.products import multiply, transposed

# Larger temporaries leave the cache, and the allocator maps them anew at each call.
PIECE_BYTES = 20_000_000


def convolve(x: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """[B, C, H, W] and [O, C, rows, columns], of one type, to [B, O, H', W']."""
    axes = list(zip(x.shape[2:], weight.shape[2:], stride, strict=True))
    outputs = tuple((size - kernel) // step + 1 for size, kernel, step in axes)
    taps = tuple(math.ceil(kernel / step) for _, kernel, step in axes)
    to = transforms(outputs, taps)
    return _Fourier.apply(x, weight, stride, to)  # type: ignore[no-untyped-call]


class _Piece(NamedTuple):
    """One phase of some input channels, and the planes that it needs."""

    phase: tuple[slice, slice]
    channels: slice
    planes: slice

    def of(self, grid: Tensor) -> Tensor:
        return grid[*self.phase, :, self.channels]


def _pieces(x: Tensor, weight: Tensor, stride: tuple[int, ...], to: Transforms) -> list[_Piece]:
    """The first has every plane, and as many channels as any."""
    channel_bytes = len(to.taps.sums) * max(len(x), len(weight)) * x.itemsize
    count = max(32, PIECE_BYTES // channel_bytes // 32 * 32)
    # A stride wider than the kernel leaves some phases out.
    down, across = (
        [(slice(s, s + step * n, step), len(range(s, k, step))) for s in range(min(step, k))]
        for k, step, n in zip(weight.shape[2:], stride, to.inputs.size, strict=True)
    )
    return [
        _Piece((rows, columns), slice(c, c + count), to.taps.needed(m, n))
        for (rows, m), (columns, n), c in product(down, across, range(0, x.shape[1], count))
    ]


def _grid(maps: Tensor) -> Tensor:
    """[B, C, H, W] to [H, W, B, C], with the channels adjacent."""
    return maps.permute(0, 2, 3, 1).contiguous().permute(1, 2, 0, 3)


class _Fourier(torch.autograd.Function):
    """Planes are large, and to make them again for the backward pass costs less than to keep."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, stride: tuple[int, ...], to: Transforms
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.to, ctx.pieces = to, _pieces(x, weight, stride, to)
        grid, out = _grid(x), x.new_empty(len(x), *to.outputs.size, len(weight))
        out_grid = out.permute(1, 2, 0, 3)
        kernel = transposed(weight.reshape(1, len(weight), -1))
        kernel = kernel.view(*weight.shape[1:], -1).permute(1, 2, 3, 0)  # [rows, columns, O, C]
        inputs, taps, outputs = map(Planes, to)
        for n, piece in enumerate(ctx.pieces):
            left = inputs.read(piece.of(grid), piece.planes)  # [P, B, C]
            right = taps.read(piece.of(kernel).mT, piece.planes)  # [P, C, O]
            multiply(left, right, outputs.room(out_grid, piece.planes), add=n > 0)
        outputs.write(out_grid)
        return out.permute(0, 3, 1, 2)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), d_x, d_weight = ctx.saved_tensors, None, None
        flat = transposed(weight.flatten(2))
        kernel = flat.unflatten(1, weight.shape[2:]).permute(1, 2, 0, 3)  # [rows, columns, O, C]
        inputs, taps, outputs = map(Planes, ctx.to)
        if ctx.needs_input_grad[0]:
            d_x = torch.empty_like(x, memory_format=torch.channels_last)
            d_grid, d_sums = d_x.permute(2, 3, 0, 1), outputs.read(_grid(d_out))  # [P, B, O]
            if sum(piece.of(d_grid).numel() for piece in ctx.pieces) < x.numel():
                d_x.zero_()
            for piece in ctx.pieces:
                part, planes = piece.of(d_grid), piece.planes
                right = taps.read(piece.of(kernel), planes)  # [P, O, C]
                multiply(d_sums[planes], right, inputs.room(part, planes))
                inputs.write(part, planes)
        if ctx.needs_input_grad[1]:
            grid, d_sums = _grid(x), outputs.read(_grid(d_out.transpose(0, 1)))  # [P, O, B]
            for piece in ctx.pieces:
                part, planes = piece.of(kernel), piece.planes  # The gradient overwrites the taps.
                right = inputs.read(piece.of(grid), planes)  # [P, B, C]
                multiply(d_sums[planes], right, taps.room(part, planes))
                taps.write(part, planes)
            d_weight = transposed(flat).view(weight.shape)
        return d_x, d_weight, None, None
