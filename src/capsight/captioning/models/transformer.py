"""A small transformer that writes while it attends to a photo's memory tokens.

Shapes: P photos, S tokens of a photo, M memory tokens, D width, H heads, V words.
"""

import math

import torch
from torch import Tensor, nn

from capsight.captioning.architecture import HEAD_WIDTH

KeysValues = tuple[Tensor, Tensor]  # Each [rows, H, length, D / H].


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)

    def keys_values(self, source: Tensor) -> KeysValues:
        keys, values = self.key_value(source).chunk(2, dim=-1)
        return _heads(keys), _heads(values)

    def forward(self, x: Tensor, source: KeysValues, mask: Tensor | None = None) -> Tensor:
        # Written out: at these lengths the fused kernel's backward pass is slower on a CPU.
        scores = _heads(self.query(x) / math.sqrt(HEAD_WIDTH)) @ source[0].mT
        if mask is not None:
            scores = scores.masked_fill_(~mask, -torch.inf)
        attended = scores.softmax(-1) @ source[1]
        return self.out(attended.transpose(1, 2).flatten(2))


def _heads(x: Tensor) -> Tensor:
    return x.unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2)


class Layer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.to_words, self.to_photo = Attention(width), Attention(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 3 * width), nn.ReLU(), nn.Linear(3 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, x: Tensor, photo: KeysValues, mask: Tensor | None, past: KeysValues | None
    ) -> tuple[Tensor, KeysValues]:
        normed = self.norms[0](x)
        words = self.to_words.keys_values(normed)
        if past:
            words = torch.cat([past[0], words[0]], dim=2), torch.cat([past[1], words[1]], dim=2)
        x = x + self.dropout(self.to_words(normed, words, mask))
        # A photo's beams are neighbouring rows, so they share its keys with no copy.
        queries = self.norms[1](x).view(photo[0].shape[0], -1, x.shape[2])
        x = x + self.dropout(self.to_photo(queries, photo).view_as(x))
        return x + self.dropout(self.mlp(self.norms[2](x))), words


class Decoder(nn.Module):
    def __init__(self, vocab_size: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.words = nn.Embedding(vocab_size, width)  # It is the output layer too.
        nn.init.normal_(self.words.weight, std=0.5 / math.sqrt(width))
        self.word_bias = nn.Parameter(torch.zeros(vocab_size))
        self.layers = nn.ModuleList(Layer(width, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.hint_gate = nn.Linear(width, 1)

    def read(self, memory: Tensor) -> list[KeysValues]:
        """[P, M, D], once for all of a photo's captions."""
        return [layer.get_submodule("to_photo").keys_values(memory) for layer in self.layers]  # type: ignore[operator]

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        photo: list[KeysValues],
        hints: Tensor,
        past: list[KeysValues] | None = None,
    ) -> tuple[Tensor, list[KeysValues]]:
        """Logits [P, S, V], and the keys and values to pass as `past` for the next token.

        In training a row holds all of a photo's captions, end to end, and `positions` starts
        again at each. `hints` [P, V] say how well each word suits the photo. The decoder learns
        when to take them, which lets it use a word that it has seldom met.
        """
        width = self.words.embedding_dim
        x = self.words(tokens) * math.sqrt(width) + _sinusoids(positions, width)
        mask, kept = _own_caption_so_far(positions) if tokens.shape[1] > 1 else None, []
        for index, layer in enumerate(self.layers):
            x, words = layer(x, photo[index], mask, past[index] if past else None)
            kept.append(words)
        x = self.norm(x).view(hints.shape[0], -1, width)
        logits = x @ self.words.weight.T
        # The bias and the hints are added in one pass over the logits, as one product.
        gates = nn.functional.pad(self.hint_gate(x), (0, 1), value=1)  # [P, S, 2]
        bias = self.word_bias.expand_as(hints)
        added = torch.stack([hints, bias], dim=1)
        logits = logits.baddbmm_(gates, added.to(logits.dtype))
        return logits, kept


def _sinusoids(positions: Tensor, width: int) -> Tensor:
    rates = 1000 ** -torch.linspace(0, 1, width // 2, device=positions.device)
    angles = positions[..., None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=-1) / 2


def _own_caption_so_far(positions: Tensor) -> Tensor:
    """[P, 1, S, S]: whether a token may see another."""
    places = torch.arange(positions.shape[1], device=positions.device)
    back = places[:, None] - places
    return ((back >= 0) & (back <= positions[..., None]))[:, None]
