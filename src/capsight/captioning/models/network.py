"""The decoder with what turns a photo's embedding into its memory tokens.

Shapes: P photos, N rows, M memory tokens, T tokens so far, L layers, H heads, D width,
R the embedding's width, V words.
"""

import torch
from torch import Tensor, nn

from capsight.captioning.architecture import EMBEDDING_TOKENS, HINT_FLOOR, HINT_SCALE, Architecture
from capsight.captioning.models.base import SteppingModule
from capsight.captioning.models.transformer import Decoder, KeysValues


class Network(SteppingModule):
    """Its inputs are embeddings, [P, R]."""

    hint_of: Tensor  # [V] each token's row of `hint_words`. Row 0 is zero, for no hint.
    hint_words: Tensor  # [1 + hinted words, R] SigLIP's embeddings, as int8.

    def __init__(self, sizes: Architecture, vocab_size: int) -> None:
        super().__init__()
        self.decoder = Decoder(vocab_size, sizes.width, sizes.layers, sizes.dropout)
        self.from_gist = nn.Sequential(  # Stored weights have this name.
            nn.Linear(sizes.embedding_width, 2 * sizes.width),
            nn.GELU(),
            nn.Linear(2 * sizes.width, EMBEDDING_TOKENS * sizes.width),
            nn.Unflatten(1, (EMBEDDING_TOKENS, sizes.width)),
            nn.LayerNorm(sizes.width),
        )
        self.register_buffer("hint_of", torch.zeros(vocab_size, dtype=torch.int32))
        words = torch.zeros(1 + sizes.hinted_words, sizes.embedding_width, dtype=torch.int8)
        self.register_buffer("hint_words", words)

    def encode(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The memory tokens [P, M, D], and hints [P, V] of how well each word suits the photo."""
        words = self.hint_words.float()
        cosines = inputs @ words.T / words.norm(dim=1).clamp(min=1)
        hints = HINT_SCALE * (cosines - HINT_FLOOR).relu()
        memory = self.from_gist(inputs * inputs.shape[1] ** 0.5)
        return memory, hints.index_select(1, self.hint_of)

    def forward(self, inputs: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
        """Logits [P, S, V] for rows of captions."""
        memory, hints = self.encode(inputs)
        return self.decoder(tokens, positions, self.decoder.read(memory), hints)[0]

    def start(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """The words' keys and values [N, 2L, H, T, D / H], the photo's [P, 2L, H, M, D / H],
        and the hints."""
        memory, hints = self.encode(inputs)
        photo = _stacked(self.decoder.read(memory))
        return photo[:, :, :, :0], photo, hints

    def step(self, tokens: Tensor, state: Tensor, *photos: Tensor) -> tuple[Tensor, Tensor]:
        photo, hints = photos
        positions = tokens.new_full((1, 1), state.shape[3])
        logits, past = self.decoder(tokens[:, None], positions, _pairs(photo), hints, _pairs(state))
        return logits.flatten(0, 1).float().log_softmax(1), _stacked(past)


def _stacked(layers: list[KeysValues]) -> Tensor:
    return torch.stack([part for layer in layers for part in layer], dim=1)


def _pairs(stacked: Tensor) -> list[KeysValues]:
    return [(stacked[:, i], stacked[:, i + 1]) for i in range(0, stacked.shape[1], 2)]
