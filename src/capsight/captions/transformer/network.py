"""The decoder with what turns a photo into its memory tokens.

Shapes: P photos, M memory tokens, D width, R the width of a gist, V words.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from capsight.captions.transformer.decoder import HEAD_WIDTH, Decoder, KeysValues
from capsight.files.model_folder import Section

GIST_TOKENS = 4


class Architecture(Section):
    width: int = Field(256, ge=HEAD_WIDTH, le=4096, multiple_of=HEAD_WIDTH)
    layers: int = Field(3, ge=1, le=48)
    dropout: float = Field(0.0, ge=0, lt=1)
    gist_width: int = Field(384, ge=1, le=4096)


class Inputs(NamedTuple):
    gists: Tensor  # [P, R]
    hints: Tensor  # [P, V]


class Network(nn.Module):
    def __init__(self, sizes: Architecture, vocab_size: int) -> None:
        super().__init__()
        self.decoder = Decoder(vocab_size, sizes.width, sizes.layers, sizes.dropout)
        self.from_gist = nn.Sequential(
            nn.Linear(sizes.gist_width, 2 * sizes.width),
            nn.GELU(),
            nn.Linear(2 * sizes.width, GIST_TOKENS * sizes.width),
            nn.Unflatten(1, (GIST_TOKENS, sizes.width)),
            nn.LayerNorm(sizes.width),
        )

    def memory(self, inputs: Inputs) -> Tensor:
        """[P, M, D]"""
        return self.from_gist(inputs.gists * inputs.gists.shape[1] ** 0.5)

    def forward(self, inputs: Inputs, tokens: Tensor, positions: Tensor) -> Tensor:
        """Logits [P, S, V] for rows of captions."""
        photo = self.decoder.read(self.memory(inputs))
        return self.decoder(tokens, positions, photo, inputs.hints)[0]


class CachedDecoding:
    """Writes a token at a time, with the keys and values of all that came before."""

    def __init__(self, network: Network, inputs: Inputs) -> None:
        self._decoder, self._hints = network.decoder, inputs.hints
        memory = network.memory(inputs)
        self._photos, self._device = network.decoder.read(memory), memory.device
        self._photo_of = np.arange(len(memory))
        self._past: list[KeysValues] | None = None
        self._position = 0

    def step(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        column = torch.tensor(tokens, device=self._device)[:, None]
        positions = torch.full_like(column, self._position)
        logits, self._past = self._decoder(column, positions, self._photos, self._hints, self._past)
        self._position += 1
        return logits.flatten(0, 1).float().log_softmax(1).cpu().numpy()

    def reorder(self, rows: NDArray[np.int64]) -> None:
        """The search keeps a photo's rows together, and as many of them for each photo."""
        photos, self._photo_of = np.unique(self._photo_of[rows], return_inverse=True)
        self._past = _select(self._past or [], rows)
        if len(photos) < len(self._photos[0][0]):
            self._photos, self._hints = _select(self._photos, photos), self._hints[photos]


def _select(layers: list[KeysValues], rows: NDArray[np.int64]) -> list[KeysValues]:
    return [(keys[rows], values[rows]) for keys, values in layers]
