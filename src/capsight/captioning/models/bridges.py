"""Four ways to give the decoder a photo's patches: [P, GRID², D] to memory tokens [P, M, D]."""

from typing import Literal

import torch
from torch import Tensor, nn

from capsight.captioning.models.transformer import Attention
from capsight.nn import PrimaryCaps
from capsight.nn.routing import route_votes

BridgeName = Literal["pool", "queries", "capsules", "patches"]
GRID, SIDE = 7, 3
TOKENS = SIDE**2


class PoolBridge(nn.Module):
    """The means of 3x3 overlapping regions."""

    def forward(self, patches: Tensor) -> Tensor:
        maps = patches.mT.unflatten(2, (GRID, GRID))
        return nn.functional.avg_pool2d(maps, kernel_size=3, stride=2).flatten(2).mT


class QueryBridge(nn.Module):
    """Learnt queries attend to the patches."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(1, TOKENS, width))
        self.attention = Attention(width)

    def forward(self, patches: Tensor) -> Tensor:
        queries = self.queries.expand(patches.shape[0], -1, -1)
        return self.attention(queries, self.attention.keys_values(patches))


class CapsuleBridge(nn.Module):
    """Routing by agreement gathers the patches' capsules into a few.

    A patch's votes do not depend on its place, since a thing can be anywhere in a photo.
    """

    TYPES, IN_DIM, OUT_DIM, ITERATIONS = 4, 32, 32, 3

    def __init__(self, width: int) -> None:
        super().__init__()
        self.primary = PrimaryCaps(width, self.TYPES, self.IN_DIM, 1, 1, fast=False)
        self.W = nn.Parameter(0.05 * torch.randn(self.TYPES, self.IN_DIM, TOKENS * self.OUT_DIM))
        self.out = nn.Linear(self.OUT_DIM, width)
        self.identities = nn.Parameter(0.1 * torch.randn(TOKENS, width))

    def route(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """The capsules [P, M, OUT_DIM], and how much of each patch each took, [P, GRID², M]."""
        capsules = self.primary(patches.mT[..., None]).unflatten(1, (self.TYPES, -1))
        votes = (capsules @ self.W).flatten(1, 2).unflatten(2, (TOKENS, self.OUT_DIM))
        outputs, couplings = route_votes(votes, self.ITERATIONS, full_gradient=False)
        return outputs, couplings.unflatten(1, (self.TYPES, -1)).mean(1)

    def forward(self, patches: Tensor) -> Tensor:
        return self.out(self.route(patches)[0]) + self.identities


def build_bridge(name: BridgeName, width: int) -> nn.Module:
    match name:
        case "pool":
            return PoolBridge()
        case "queries":
            return QueryBridge(width)
        case "capsules":
            return CapsuleBridge(width)
        case "patches":
            return nn.Identity()
