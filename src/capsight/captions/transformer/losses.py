"""Cross-entropy for a large vocabulary, where passes over the logits cost more than the model."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def token_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """[..., V] and [...] to [...], as `cross_entropy` unreduced. Negative targets give 0."""
    losses = _CrossEntropy.apply(logits.flatten(0, -2), targets.flatten())  # type: ignore[no-untyped-call]
    return losses.view(targets.shape)


class _CrossEntropy(torch.autograd.Function):
    """Keeps one tensor of the logits' size and type, which becomes the gradient in place."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast(logits.device.type, enabled=False):
            chances = logits.softmax(1)
        real, targets = targets >= 0, targets.clamp(min=0)[:, None]
        ctx.save_for_backward(chances, targets, real)
        return -chances.gather(1, targets)[:, 0].float().clamp(min=1e-30).log() * real

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor, None]:
        chances, targets, real = ctx.saved_tensors
        chances.scatter_add_(1, targets, chances.new_full(targets.shape, -1))
        return chances.mul_((d_losses * real).to(chances.dtype)[:, None]), None
