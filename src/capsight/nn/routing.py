"""Routing by agreement: the plain twin, and a fast path in torch that never holds the votes.

Shapes: B batch, I input capsules of K components, J output capsules of D components.
All take inputs [B, I, K] and weights [I, J, D, K], and give outputs [B, J, D] and
couplings [B, I, J].
"""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from capsight.nn import kernels
from capsight.nn.compiled_routing import compiled_routing
from capsight.nn.functional import autocast_dtype, squash

# Elements of one intermediate result, so that it stays in a CPU's cache.
CACHED_ELEMENTS = 1_200_000
# Voteless routing computes along the batch, and needs enough of it to fill a vector register.
SMALLEST_FAST_BATCH = 16


def plain_routing(
    inputs: Tensor, weights: Tensor, iterations: int, full_gradient: bool
) -> tuple[Tensor, Tensor]:
    return route_votes(torch.einsum("bik,ijdk->bijd", inputs, weights), iterations, full_gradient)


def route_votes(votes: Tensor, iterations: int, full_gradient: bool) -> tuple[Tensor, Tensor]:
    """The paper's procedure 1, from votes [B, I, J, D]."""
    logits = votes.new_zeros(votes.shape[:3])
    with _gradients(full_gradient):
        for _ in range(iterations - 1):
            outputs = squash((logits.softmax(2)[..., None] * votes).sum(1))
            logits = logits + (votes * outputs[:, None]).sum(3)
    couplings = logits.softmax(2)
    return squash((couplings[..., None] * votes).sum(1)), couplings


def fast_routing(
    inputs: Tensor, weights: Tensor, iterations: int, full_gradient: bool
) -> tuple[Tensor, Tensor]:
    narrow = autocast_dtype(inputs) in (torch.float32, torch.bfloat16)
    last_sum_only = not (full_gradient and torch.is_grad_enabled())
    if narrow and last_sum_only and kernels.usable(torch.float32, inputs, weights):
        return compiled_routing(inputs, weights, iterations)
    if torch.compiler.is_compiling() or len(inputs) < SMALLEST_FAST_BATCH:
        return plain_routing(inputs, weights, iterations, full_gradient)
    return voteless_routing(inputs, weights, iterations, full_gradient)


def voteless_routing(
    inputs: Tensor, weights: Tensor, iterations: int, full_gradient: bool
) -> tuple[Tensor, Tensor]:
    """Weighs the inputs, not the votes, so that each sum over I and K is one matrix product.

    An agreement, vote · output, is likewise input · (weightsᵀ output).
    """
    dtype = autocast_dtype(inputs)
    u = inputs.to(dtype).permute(2, 1, 0).contiguous()[None]  # [1, K, I, B]
    w = weights.to(dtype).permute(1, 2, 3, 0).contiguous().flatten(2)  # [J, D, K * I]
    group = max(1, CACHED_ELEMENTS // u.numel()) if u.is_cpu else len(w)
    w_groups = w.split(group)

    def weighted_sums(couplings: Tensor) -> Tensor:
        """[J, I, B] to [J, D, B]"""
        pairs = zip(w_groups, couplings.split(group), strict=True)
        return torch.cat([w @ (c[:, None] * u).flatten(1, 2) for w, c in pairs])

    def agreements(outputs: Tensor) -> Tensor:
        """[J, D, B] to [J, I, B]"""
        pairs = zip(w_groups, outputs.split(group), strict=True)
        return torch.cat([_dot((w.mT @ v).view(-1, *u.shape[1:]), u) for w, v in pairs])

    # The first couplings are all equal, so the first sums need none.
    couplings = u.new_full((), 1 / len(w)).expand(len(w), *u.shape[2:])
    with _gradients(full_gradient or iterations == 1):
        sums = (w.flatten(0, 1) @ u.flatten(0, 2)).unflatten(0, w.shape[:2]) / len(w)
    # A logit is linear in the outputs, so it is the agreement with their running total.
    total = torch.zeros_like(sums)
    for iteration in range(1, iterations):
        with _gradients(full_gradient):
            total = total + squash(sums, dim=1)
            couplings = agreements(total).softmax(0).to(dtype)
        with _gradients(full_gradient or iteration == iterations - 1):
            sums = weighted_sums(couplings)
    return squash(sums.permute(2, 0, 1).contiguous()), couplings.permute(2, 1, 0)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    """[J, K, I, B] and [1, K, I, B] to [J, I, B], in one pass and with no temporary."""
    first, *rest = zip(left.unbind(1), right.unbind(1), strict=True)
    total = first[0] * first[1]
    for component in rest:
        total.addcmul_(*component)
    return total


def _gradients(wanted: bool) -> AbstractContextManager[None]:
    return nullcontext() if wanted else torch.no_grad()
