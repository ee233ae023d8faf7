"""Routing through `kernels/routing.c`, always in float32. Shapes are as in `routing.py`."""

import math
from typing import Any

import torch
from torch import Tensor

from capsight.nn import kernels
from capsight.nn.functional import autocast_dtype, squash
from capsight.nn.inference import squashed_capsules

# Images whose votes a thread holds at once. They share one pass over the weights.
GROUP = 4


def compiled_routing(inputs: Tensor, weights: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """Gradients flow through the last sum only."""
    dtype = autocast_dtype(inputs)
    u, w = inputs.float().contiguous(), weights.float().contiguous()
    if torch.is_grad_enabled():
        sums, couplings = _Routing.apply(u, w, iterations)  # type: ignore[no-untyped-call]
        outputs = squash(sums)
    else:
        sums, couplings = _route(u, w, iterations)
        outputs = squashed_capsules(sums, sums.shape[2])
    return outputs.to(dtype), couplings.mT.to(dtype)


def _route(u: Tensor, w: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """The last sums [B, J, D], and couplings [B, J, I]."""
    (b, i, k), (_, j, d, _) = u.shape, w.shape
    lanes, threads = kernels.lanes(), torch.get_num_threads()
    group, padded = min(GROUP, math.ceil(b / threads)), math.ceil(i / lanes) * lanes
    sums, couplings = u.new_empty(b, j, d), u.new_empty(b, j, i)
    votes = u.new_empty(min(threads, b), group, padded, j * d)
    scratch = u.new_empty(threads, (group + lanes) * k + 2 * j * d + j, lanes)
    arrays = u, w, sums, couplings, votes, scratch
    kernels.run("route", u.dtype, b, i, k, j, d, iterations, group, *arrays, threads)
    return sums, couplings


class _Routing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, w: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
        sums, couplings = _route(u, w, iterations)
        ctx.save_for_backward(u, w, couplings)
        ctx.mark_non_differentiable(couplings)
        ctx.set_materialize_grads(False)
        return sums, couplings

    @staticmethod
    def backward(ctx: Any, d_sums: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if d_sums is None:
            return None, None, None
        u, w, couplings = ctx.saved_tensors
        (b, i, k), (j, d) = u.shape, w.shape[1:3]
        if torch.is_grad_enabled() or not kernels.usable(u.dtype, d_sums):
            # Someone wants second derivatives, or many first ones at once.
            d_votes = couplings[..., None] * d_sums[:, :, None]
            d_u = (d_votes.permute(2, 0, 1, 3).reshape(i, b, -1) @ w.flatten(1, 2)).transpose(0, 1)
            d_w = d_votes.permute(2, 1, 3, 0).reshape(i, -1, b) @ u.transpose(0, 1)
            return d_u, d_w.view(w.shape), None
        d_u, d_w, threads = torch.empty_like(u), torch.empty_like(w), torch.get_num_threads()
        scratch = u.new_zeros(threads, 2 * (b + d) * (k + 3), kernels.lanes())
        arrays = u, w, couplings, d_sums.contiguous(), d_u, d_w, scratch
        kernels.run("route_backward", u.dtype, b, i, k, j, d, *arrays, threads)
        return d_u, d_w, None
