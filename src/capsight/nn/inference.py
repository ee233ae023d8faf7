"""Compiled layers that have no gradients. Every tensor must pass `kernels.can_infer`.

Shapes: B batch, C input channels, O output channels. Maps come out with their channels last.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from capsight.nn import kernels

# From these batches on, the Fourier convolution is faster.
WINOGRAD_BATCHES = {torch.float32: 32, torch.bfloat16: 16}
TILE = 6
# Among simple fractions, these points round least. The tenth is infinity.
POINTS = [0, 0.5, -0.5, 0.75, -0.75, 1.25, -1.25, 2.5, -2.5]


def thin_conv2d_relu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[B, C, H, W], [O, C, rows, columns] and [O] to [B, O, H', W'], at stride 1."""
    (height, width), (count, channels, rows, columns) = x.shape[2:], weight.shape
    out = _new_maps(x, count, height - rows + 1, width - columns + 1)
    panels = x.new_empty(count + 2 * kernels.lanes(), channels, rows, columns)
    sizes = *x.shape, count, rows, columns
    arrays = x.contiguous(), weight.contiguous(), bias.contiguous(), out, panels
    kernels.run("thin_convolution", x.dtype, *sizes, *arrays, torch.get_num_threads())
    return out


def winograd_conv2d(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[B, C, H, W], [O, C, 9, 9] and [O] to [B, O, H', W'], at stride 2.

    Winograd's algorithm runs down the rows alone, so the weights' transform is cheap enough for
    one image. Six outputs of nine taps then take 19 products in place of 54.
    """
    (batch, channels, height, width), count = x.shape, weight.shape[0]
    rows, columns = (height - 7) // 2, (width - 7) // 2
    down, across = math.ceil(rows / TILE), math.ceil(columns / TILE)
    lanes, threads = kernels.lanes(), torch.get_num_threads()
    padded = math.ceil((2 * TILE * across + 7) / lanes) * lanes
    band = threads * across * TILE * lanes + channels * padded
    scratch = x.new_empty(batch * down * 10 * 2 * band + threads * lanes * height * width)
    out = _new_maps(x, count, rows, columns)
    sizes = *x.shape, count, down, across, padded
    x = x.contiguous(memory_format=torch.channels_last)
    arrays = x, weight.contiguous(), bias.contiguous(), out
    kernels.run("winograd", x.dtype, *sizes, *_matrices(), *arrays, scratch, threads)
    return out


def squashed_capsules(x: Tensor, dim: int) -> Tensor:
    """Maps [B, types * dim, H, W], or vectors [B, types, dim], to [B, types * H * W, dim]."""
    batch, positions = x.shape[0], math.prod(x.shape[2:]) if x.ndim == 4 else 1
    types = x.numel() // (batch * positions * dim)
    x = x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x.contiguous()
    out = x.new_empty(batch, types * positions, dim)
    kernels.run("squash", x.dtype, batch, positions, types, dim, x, out, torch.get_num_threads())
    return out


def _new_maps(like: Tensor, count: int, rows: int, columns: int) -> Tensor:
    strides = rows * columns * count, 1, columns * count, count
    return like.new_empty_strided((like.shape[0], count, rows, columns), strides)


@cache
def _matrices() -> list[Tensor]:
    """From ten rows of inputs to the points, and the powers of each point: [10, 10], [10, TILE]."""
    square, powers = (
        np.vstack([np.vander(POINTS, n, increasing=True), np.eye(n)[-1]]) for n in (10, TILE)
    )
    return [torch.from_numpy(m.astype("f4", order="C")) for m in (np.linalg.inv(square).T, powers)]
