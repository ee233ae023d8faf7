"""Random changes to a batch of images, [B, channels, size, size] with pixels from 0 to 1."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn


def shift(images: Tensor) -> Tensor:
    """The paper's: up to 2 whole pixels each way."""
    offsets = torch.randint(-2, 3, (len(images), 2)) / images.shape[-1]
    return warp(images, torch.zeros(len(images)), torch.ones(len(images), 2), offsets)


def distort(images: Tensor) -> Tensor:
    """Turns, stretches, shifts and bends, as handwriting varies."""
    count = len(images)
    angles, scales = math.radians(12) * uniform(count), 1 + 0.13 * uniform(count, 2)
    bends = nn.functional.interpolate(
        0.035 * torch.randn(count, 2, 4, 4), images.shape[2:], mode="bilinear", align_corners=True
    )
    return warp(images, angles, scales, 0.05 * uniform(count, 2), bends.permute(0, 2, 3, 1))


def flip(images: Tensor) -> Tensor:
    """Mirrors half of them and shifts all: for things that stay themselves in a mirror."""
    return shift(torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(3), images))


def warp(
    images: Tensor, angles: Tensor, scales: Tensor, offsets: Tensor, bends: Tensor | float = 0
) -> Tensor:
    """Angles [B] are in radians. Offsets [B, 2] and bends [B, H, W, 2] are shares of the side."""
    cos, sin = angles.cos(), angles.sin()
    linear = torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2) / scales[..., None]
    matrices = torch.cat([linear, 2 * offsets[..., None]], dim=2)
    grid = nn.functional.affine_grid(matrices, list(images.shape), align_corners=False) + 2 * bends
    return nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def uniform(*shape: int) -> Tensor:
    return 2 * torch.rand(shape) - 1


AUGMENTATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda images: images,
    "shift": shift,
    "distort": distort,
    "flip": flip,
}
