"""Cross-entropy for a large vocabulary, where passes over the logits cost more than the model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from capsight.runtime.devices import autocast, default_device
from capsight.training.captioners.rows import Rows
from capsight.training.task import Indices


class RowLoss(nn.Module):
    def __init__(self, network: nn.Module, mean_length: float) -> None:
        super().__init__()
        self.network, self.mean_length = network, mean_length

    def forward(
        self,
        inputs: Tensor,
        tokens: Tensor,
        positions: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
    ) -> Tensor:
        losses = token_losses(self.network(inputs, tokens, positions), targets)
        total = losses.sum() if weights is None else (losses * weights).sum()
        # Batches are sorted by length, so a batch's own mean would favour short rows.
        return total / (len(tokens) * self.mean_length)

    def over(self, rows: Rows, inputs_of: Callable[[Indices], Tensor]) -> float:
        """The mean loss of a token in these rows. `inputs_of` takes the places of photos."""
        device, total = default_device(), 0.0
        for indices in rows.batches(np.random.default_rng(0)):
            tensors = inputs_of(rows.photo_of[indices]), *rows.tensors(indices)
            with autocast(device):
                total += float(self(*(tensor.to(device) for tensor in tensors))) * len(indices)
        return total * self.mean_length / float(rows.lengths.sum())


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
