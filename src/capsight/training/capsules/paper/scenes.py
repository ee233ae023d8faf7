"""The paper's ways to lay digits on a canvas, drawn anew from torch's generator for each batch.

Each takes images [B, channels, S, S] and one-hot targets [B, J]. It gives the scenes, and for each
of a scene's K digits its own image [B, K, channels, S', S'] and target [B, K, J].
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from capsight.training.capsules.augmentation import shift, uniform

# Pixels added to each axis: MNIST becomes 36x36 when overlapping, and 40x40 when shifted.
OVERLAPPING_MARGIN, SHIFTED_MARGIN = 8, 12
MOST_TURN, MOST_SHEAR, MOST_STRETCH = math.radians(20), 0.2, 0.2  # As in affNIST.


class Scenes(NamedTuple):
    images: Tensor
    parts: Tensor
    targets: Tensor


Layout = Callable[[Tensor, Tensor], Scenes]


def untouched(images: Tensor, targets: Tensor) -> Scenes:
    return Scenes(images, images[:, None], targets[:, None])


def nudged(images: Tensor, targets: Tensor) -> Scenes:
    return untouched(shift(images), targets)


def shifted(images: Tensor, targets: Tensor) -> Scenes:
    return untouched(_placed(images, SHIFTED_MARGIN), targets)


def affine(images: Tensor, targets: Tensor) -> Scenes:
    """Turned, sheared and stretched, and then put anywhere that keeps all the ink on the canvas."""
    canvas, count = nn.functional.pad(images, [SHIFTED_MARGIN // 2] * 4), len(images)
    angles, shears = MOST_TURN * uniform(count), torch.eye(2).repeat(count, 1, 1)
    shears[:, 0, 1] = MOST_SHEAR * uniform(count)
    turns = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1)
    forward = (1 + MOST_STRETCH * uniform(count, 2, 1)) * (shears @ turns.view(-1, 2, 2))
    back = nn.functional.pad(forward.inverse(), (0, 1))
    grid = nn.functional.affine_grid(back, list(canvas.shape), align_corners=False)
    canvas = nn.functional.grid_sample(canvas, grid, align_corners=False)
    inked = (canvas > 0).any(1)
    lines = torch.stack([inked.any(2), inked.any(1)], 1).byte()  # [B, 2, S']
    before, after = lines.argmax(2), lines.flip(2).argmax(2)
    moves = (torch.rand(count, 2) * (before + after + 1)).long() - before
    return untouched(_rolled(canvas, moves), targets)


def overlapping(images: Tensor, targets: Tensor) -> Scenes:
    """Each digit with another of the batch, of another class where there is one."""
    unlike = targets.float() @ targets.float().T == 0
    others = torch.multinomial(unlike + 1e-20, 1)[:, 0]
    parts = torch.stack([_placed(x, OVERLAPPING_MARGIN) for x in (images, images[others])], 1)
    return Scenes(parts.sum(1).clamp(max=1), parts, torch.stack([targets, targets[others]], 1))


def _placed(images: Tensor, margin: int) -> Tensor:
    canvas = nn.functional.pad(images, (0, margin, 0, margin))
    return _rolled(canvas, torch.randint(margin + 1, (len(images), 2)))


def _rolled(images: Tensor, moves: Tensor) -> Tensor:
    """Each image by its own [B, 2] rows and columns."""
    places = (torch.arange(images.shape[-1]) - moves[..., None]) % images.shape[-1]
    rows = images.take_along_dim(places[:, None, 0, :, None], 2)
    return rows.take_along_dim(places[:, None, 1, None, :], 3)
