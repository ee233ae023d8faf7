"""The two capsule layers. `fast = False` runs a layer's plain twin, which reads like the paper."""

import math
from typing import Literal, overload

import torch
from torch import Tensor, nn

from capsight.nn import kernels
from capsight.nn.convolution import fast_conv2d
from capsight.nn.functional import squash
from capsight.nn.inference import squashed_capsules
from capsight.nn.routing import fast_routing, plain_routing


class PrimaryCaps(nn.Module):
    """A feature map [B, in_channels, H, W] to [B, out_capsules * H' * W', out_capsule_dim].

    Capsules are ordered by type, then row, then column.
    """

    def __init__(
        self,
        in_channels: int,
        out_capsules: int,
        out_capsule_dim: int,
        kernel_size: int = 9,
        stride: int = 2,
        *,
        fast: bool = True,
    ) -> None:
        super().__init__()
        self.out_capsules = out_capsules
        self.out_capsule_dim = out_capsule_dim
        self.fast = fast
        self.capsules = nn.Conv2d(in_channels, out_capsules * out_capsule_dim, kernel_size, stride)

    def forward(self, x: Tensor) -> Tensor:
        maps = fast_conv2d(x, self.capsules) if self.fast else self.capsules(x)
        if self.fast and maps.ndim == 4 and kernels.can_infer(maps):
            return squashed_capsules(maps, self.out_capsule_dim)
        components = maps.unflatten(1, (self.out_capsules, self.out_capsule_dim))
        return squash(components.permute(0, 1, 3, 4, 2).flatten(1, 3))


class DigitCaps(nn.Module):
    """Routing by agreement: [B, in_capsules, in_capsule_dim] to [B, out_capsules, out_capsule_dim].

    Gradients flow through the last sum only, or with `full_gradient` through every iteration.
    """

    def __init__(
        self,
        in_capsules: int,
        in_capsule_dim: int,
        out_capsules: int,
        out_capsule_dim: int,
        routing_iters: int = 3,
        *,
        full_gradient: bool = False,
        fast: bool = True,
    ) -> None:
        super().__init__()
        if routing_iters < 1:
            raise ValueError(f"routing_iters must be at least 1, not {routing_iters}")
        self.routing_iters = routing_iters
        self.full_gradient = full_gradient
        self.fast = fast
        self.W = nn.Parameter(
            torch.empty(in_capsules, out_capsules, out_capsule_dim, in_capsule_dim)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(len(self.W))
        nn.init.uniform_(self.W, -bound, bound)

    @overload
    def forward(self, x: Tensor, return_couplings: Literal[False] = False) -> Tensor: ...
    @overload
    def forward(self, x: Tensor, return_couplings: Literal[True]) -> tuple[Tensor, Tensor]: ...
    def forward(self, x: Tensor, return_couplings: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        """The couplings are the last iteration's, [B, in_capsules, out_capsules]."""
        in_capsules, _, _, in_dim = self.W.shape
        if x.shape[1:] != (in_capsules, in_dim):
            raise ValueError(f"expected capsules [B, {in_capsules}, {in_dim}], got {list(x.shape)}")
        route = fast_routing if self.fast else plain_routing
        outputs, couplings = route(x, self.W, self.routing_iters, self.full_gradient)
        return (outputs, couplings) if return_couplings else outputs

    def extra_repr(self) -> str:
        inputs, outputs, out_dim, in_dim = self.W.shape
        return f"{inputs}x{in_dim} -> {outputs}x{out_dim}, routing_iters={self.routing_iters}"
