"""Self-critical training (Rennie et al., arXiv:1612.00563), on CIDEr.

The model writes several captions of a photo, and learns from those that beat the others' mean.

Shapes: P photos, K samples of each, V words.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from capsight.captioning.models.network import Network
from capsight.captioning.vocabulary import END, START, UNKNOWN, Vocabulary
from capsight.metrics.token_cider import TokenCider
from capsight.runtime.devices import autocast
from capsight.training.captioners.rows import pack

SAMPLES = 5
BROKEN_ENDING_COST = 0.5  # In CIDEr, where a good caption has 1.


class Critic:
    def __init__(
        self, tokens: Sequence[Sequence[list[int]]], vocabulary: Vocabulary, tidy: bool
    ) -> None:
        """`tokens` are each photo's encoded references. `tidy` is as in the search."""
        self._vocabulary, self._tidy = vocabulary, tidy
        self._references = [vocabulary.scored_run(captions) for captions in tokens]
        self._cider = TokenCider.fit(self._references, END)
        # A sample is cut off where nearly every reference has ended.
        self._longest = 2 + int(np.percentile([len(c) for photo in tokens for c in photo], 97))

    def lesson(self, network: Network, inputs: Tensor, photos: Sequence[int]) -> tuple[Tensor, ...]:
        """What `RowLoss` takes: the samples as rows, with each token weighted by its advantage."""
        samples = sample(network, inputs, self._longest)
        rewards = np.array([self.rewards(*pair) for pair in zip(photos, samples, strict=True)])
        advantages = (rewards - rewards.mean(1, keepdims=True)) * SAMPLES / (SAMPLES - 1)
        tokens, positions, targets = pack(samples)
        sample_of = ((positions == 0).cumsum(1) - 1).clamp(max=SAMPLES - 1)
        weights = torch.tensor(advantages, dtype=torch.float32).gather(1, sample_of)
        return inputs, tokens, positions, targets, weights

    def rewards(self, photo: int, samples: list[list[int]]) -> list[float]:
        ciders = self._cider(self._vocabulary.scored_run(samples), self._references[photo]).mean(1)
        return [
            cider - BROKEN_ENDING_COST * self._is_broken(tokens)
            for cider, tokens in zip(ciders.tolist(), samples, strict=True)
        ]

    def _is_broken(self, tokens: list[int]) -> bool:
        """The reward ignores punctuation, so nothing else would keep it in its place."""
        words = [token for token in tokens if not self._vocabulary.stops[token]]
        if not words or self._vocabulary.stops[tokens[:-1]].any():
            return True
        return self._tidy and bool(self._vocabulary.minor[words[-1]])


@torch.no_grad()
def sample(network: Network, inputs: Tensor, longest: int) -> list[list[list[int]]]:
    """K captions of each photo, drawn from the network."""
    device = network.hint_of.device
    with autocast(device):
        memory, hints = network.encode(inputs.to(device))
        photo, past = network.decoder.read(memory), None
        written = [torch.full((len(inputs) * SAMPLES, 1), START, device=device)]
        ended = torch.zeros_like(written[0], dtype=torch.bool)
        while len(written) <= longest and not ended.all():
            position = torch.tensor([[len(written) - 1]], device=device)
            logits, past = network.decoder(written[-1], position, photo, hints, past)
            logits[..., [START, UNKNOWN]] = -torch.inf
            # One random number a row, where `multinomial` would draw one for every word.
            totals = logits.flatten(0, 1).float().softmax(1).cumsum_(1)
            drawn = torch.searchsorted(
                totals, totals[:, -1:] * (1 - torch.rand_like(totals[:, :1]))
            )
            written.append(drawn.masked_fill(ended, END))
            ended |= drawn == END
    rows = torch.cat(written[1:], dim=1).unflatten(0, (-1, SAMPLES)).tolist()
    return [[[token for token in one if token != END] for one in row] for row in rows]
