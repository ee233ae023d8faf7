"""Beam search for every decoder and runtime. With one beam it is greedy search.

Shapes: P photos still being searched, K beams a photo, N = P * K rows, T tokens so far, V words.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from capsight.inference.rules import Rules, SearchOptions
from capsight.inference.vocabulary import END, START, Vocabulary, words_of

BLOCK = 256
TYPICAL_LENGTH = 11  # Tokens.


class Decoding(Protocol):
    """A decoder's state, which begins with a row for each photo."""

    def step(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        """Reads [N] tokens, and returns the [N, V] log probabilities of the next ones."""

    def reorder(self, rows: NDArray[np.int64]) -> None:
        """Keeps these rows, in this order. A row may be repeated or left out."""


@dataclass(frozen=True)
class Hypothesis:
    tokens: tuple[int, ...]  # After the prefix, and without <end>.
    log_probability: float  # With <end>.

    def rank(self, length_penalty: float) -> float:
        return self.log_probability / math.pow(len(self.tokens) + 1, length_penalty)

    def merit(self, length_penalty: float) -> float:
        """The rank at the scale of a log probability, so that rewards can be added to it."""
        return self.rank(length_penalty) * math.pow(TYPICAL_LENGTH, length_penalty)

    @property
    def mean_probability(self) -> float:
        """The geometric mean of the tokens' probabilities."""
        return math.exp(self.rank(1))


def search(
    decoding: Decoding, count: int, vocabulary: Vocabulary, options: SearchOptions
) -> list[list[Hypothesis]]:
    """At least one finished caption for each of `count` photos, the best first.

    Each photo stops by itself, so its neighbours in the batch have no say in its result.
    """
    finished: list[list[Hypothesis]] = [[] for _ in range(count)]
    photos = np.arange(count)  # [P]
    rules = Rules(vocabulary, options)
    *read, last = START, *rules.prefix
    for token in read:
        decoding.step(np.full(count, token))
    history = np.full((count, 1), last)  # [N, 1 + T]
    totals = np.zeros((count, 1), np.float32)  # [P, K]
    while len(photos):
        scores = decoding.step(history[:, -1]) + totals.reshape(-1, 1)  # [N, V]
        rules.apply(scores, history[:, 1:])
        # At most half of these end, which leaves enough to go on with.
        best, columns = _top_of_many(scores.reshape(len(photos), -1), 2 * options.beams)  # [P, 2K]
        beams, tokens = np.divmod(columns, len(vocabulary))
        rows = beams + totals.shape[1] * np.arange(len(photos))[:, None]

        ends = (tokens == END) & np.isfinite(best)
        for place, rank in np.argwhere(ends[:, : options.beams]):
            words = tuple(history[rows[place, rank], 1:].tolist())
            finished[photos[place]].append(Hypothesis(words, float(best[place, rank])))

        totals, kept = _top(np.where(ends, -np.inf, best), options.beams)  # [P, K]
        leading = totals[:, 0] / math.pow(history.shape[1], options.length_penalty)
        going = leading > [_rank_to_beat(finished[photo], options) for photo in photos]
        rows, tokens = (np.take_along_axis(x, kept, 1)[going].ravel() for x in (rows, tokens))
        photos, totals = photos[going], totals[going]
        history = np.column_stack([history[rows], tokens])
        decoding.reorder(rows)
    return [sorted(found, key=lambda h: -h.rank(options.length_penalty)) for found in finished]


def _rank_to_beat(finished: list[Hypothesis], options: SearchOptions) -> float:
    """A search goes on until `beams` captions have ended, and while an open one still leads them.
    Otherwise a few unlikely short captions would end it before a likely long one could."""
    if len(finished) < options.beams:
        return -math.inf
    return max(found.rank(options.length_penalty) for found in finished)


def different(captions: Iterable[str], count: int) -> list[str]:
    """The first caption, and the next that share few of their words with those already taken."""
    remaining, chosen = list(dict.fromkeys(captions)), list[str]()

    def too_like(caption: str) -> bool:
        words = set(words_of(caption))
        others = (set(words_of(other)) for other in chosen)
        return any(len(words & other) > 0.7 * len(words | other) for other in others)

    while remaining and len(chosen) < count:
        chosen.append(min(remaining, key=too_like))
        remaining.remove(chosen[-1])
    return chosen


def _top_of_many(
    values: NDArray[np.float32], k: int
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """As `_top`, its plain twin. The k largest lie in the k blocks with the highest peaks."""
    starts = np.arange(0, values.shape[1], BLOCK)
    _, blocks = _top(np.maximum.reduceat(values, starts, axis=1), k)
    columns = (BLOCK * blocks[..., None] + np.arange(BLOCK)).reshape(len(values), -1)
    inside, columns = columns < values.shape[1], columns.clip(max=values.shape[1] - 1)
    best, places = _top(np.where(inside, np.take_along_axis(values, columns, 1), -np.inf), k)
    return best, np.take_along_axis(columns, places, 1)


def _top(values: NDArray[np.float32], k: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The k largest of each row, the largest first, and their columns."""
    k = min(k, values.shape[1])
    columns = np.argpartition(values, -k, axis=1)[:, -k:]
    order = np.argsort(-np.take_along_axis(values, columns, 1), axis=1, kind="stable")
    columns = np.take_along_axis(columns, order, 1)
    return np.take_along_axis(values, columns, 1), columns
