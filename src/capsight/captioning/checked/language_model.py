"""Runs the graph of `llama_graph.py`: reads a prompt once, then scores or continues it.

Shapes: B sequences, T tokens, C places in the cache, L layers, G key-value heads, E a head's
width, D the model's, V tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import SupportsInt

import numpy as np
from numpy.typing import NDArray

from capsight.runtime.sessions import Graph
from capsight.runtime.tensor_rows import TensorRows

Floats = NDArray[np.float32]
Tokens = Sequence[int]
Chooser = Callable[[Floats], SupportsInt]  # The next token, from [V] log probabilities.
BLOCK = 64  # A cache's length is a multiple of it, so that a batch's padding changes no sum.


@dataclass(frozen=True)
class Context:
    """What the model has read."""

    cache: Floats  # [2L, G, T, E] keys and values
    following: Floats  # [V] the next token's log probabilities

    def __len__(self) -> int:
        return self.cache.shape[2]


@dataclass(frozen=True)
class Continuation:
    tokens: list[int]
    probabilities: list[float]


class LanguageModel:
    def __init__(self, graph: Graph, embeddings: TensorRows) -> None:
        """`embeddings` are [V, D]."""
        self._graph, self._embeddings = graph, embeddings
        layers, _, groups, _, width = graph.output_shapes[1]
        self.empty = Context(np.zeros((layers, groups, 0, width), "f4"), np.zeros(0, "f4"))

    def embed(self, tokens: Tokens) -> Floats:
        return self._embeddings[tokens]

    def read(self, context: Context, embeddings: Floats) -> Context:
        """Goes on with [T, D]. The old context stays as it is, to be continued in other ways."""
        count = len(embeddings)
        following, cache = self._extend(context, embeddings, np.arange(count), [count - 1])
        return Context(np.concatenate([context.cache, cache], axis=2), following[0])

    def score(self, context: Context, texts: Sequence[Tokens]) -> list[Floats]:
        """For each text, its tokens' probabilities as the context's continuation."""
        read = [token for text in texts for token in text[:-1] or text]
        places = np.concatenate([np.arange(len(text[:-1] or text)) for text in texts])
        following, _ = self._extend(context, self.embed(read), places, list(range(len(read))))
        parts = np.split(following, np.flatnonzero(places == 0)[1:])
        return [
            np.exp([context.following[text[0]], *part[range(len(text) - 1), list(text[1:])]])
            for text, part in zip(texts, parts, strict=True)
        ]

    def generate(
        self,
        contexts: Sequence[Context],
        choosers: Sequence[Chooser],
        most: int,
        is_done: Callable[[list[int]], bool],
    ) -> list[Continuation]:
        """All together: a step costs little more for eight than for one."""
        written = [Continuation([], []) for _ in contexts]
        open_rows, lengths = np.arange(len(contexts)), np.array(list(map(len, contexts)))
        cache, following = _padded(contexts, most), np.stack([c.following for c in contexts])
        while True:
            for row, scores in zip(open_rows.tolist(), following, strict=True):
                written[row].tokens.append(token := int(choosers[row](scores)))
                written[row].probabilities.append(float(np.exp(scores[token])))
            texts = [written[row].tokens for row in open_rows]
            going = np.array([len(text) < most and not is_done(text) for text in texts])
            if not going.any():
                return written
            if not going.all():
                open_rows, lengths = open_rows[going], lengths[going]
                cache = np.compress(going, cache, axis=1)
            embeddings = self.embed([written[row].tokens[-1] for row in open_rows])[:, None]
            rows = np.arange(len(open_rows))
            following, new = self._run(embeddings, np.arange(1), cache, lengths, rows.tolist())
            cache[:, rows, :, lengths] = new[:, :, :, 0].swapaxes(0, 1)
            lengths = lengths + 1

    def _extend(
        self, context: Context, embeddings: Floats, places: NDArray[np.int64], wanted: list[int]
    ) -> tuple[Floats, Floats]:
        cache, lengths = _padded([context], 1), np.array([len(context)])
        following, new = self._run(embeddings[None], places, cache, lengths, wanted)
        return following, new[:, 0]

    def _run(
        self,
        embeddings: Floats,  # [B, T, D]
        places: NDArray[np.int64],  # [T] in a text. At each 0 another begins, blind to the others.
        cache: Floats,  # [2L, B, G, C, E]
        lengths: NDArray[np.int64],  # [B]
        wanted: list[int],
    ) -> list[Floats]:
        count, texts = len(places), np.cumsum(places == 0)
        positions = (lengths[:, None] + places).astype(np.float32)
        mask = np.zeros((*positions.shape, count + cache.shape[3]), np.float32)
        mask[..., :count] = np.where(np.tri(count) * (texts[:, None] == texts), 0, -np.inf)
        mask[..., count:] = np.where(np.arange(cache.shape[3]) < lengths[:, None, None], 0, -np.inf)
        return self._graph(embeddings, positions, mask, np.array(wanted), *cache)


def _padded(contexts: Sequence[Context], room: int) -> Floats:
    """[2L, B, G, C, E], with room for so many more tokens."""
    layers, groups, _, width = contexts[0].cache.shape
    places = -(-(max(map(len, contexts)) + room) // BLOCK) * BLOCK
    cache = np.zeros((layers, len(contexts), groups, places, width), np.float32)
    for row, context in enumerate(contexts):
        cache[:, row, :, : len(context)] = context.cache
    return cache
