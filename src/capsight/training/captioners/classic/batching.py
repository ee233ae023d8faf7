"""Batches of captions of like length, to spare padding."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from capsight.training.task import Indices, batch_size_for, even_batches

MOST_CAPTIONS, MOST_TOKENS, LENGTH_STEP = 128, 1100, 4


@dataclass(frozen=True)
class Batching:
    lengths: Indices  # Of each caption, with its padding.
    starts: Indices  # Of each batch but the first, among the captions from short to long.

    @classmethod
    def bounded(cls, lengths: Indices) -> Self:
        """The same memory for any data set. Long captions get smaller batches, and there are few
        shapes, since the CPU's kernels for each are kept."""
        padded = lengths + -lengths % LENGTH_STEP
        rising, most = np.sort(padded), batch_size_for(len(lengths), MOST_CAPTIONS)
        starts, start = list[int](), len(lengths)
        while (start := start - min(most, MOST_TOKENS // rising[start - 1])) > 0:
            starts.append(start)
        return cls(padded, np.array(starts[::-1], np.int64))

    @classmethod
    def even(cls, lengths: Indices) -> Self:
        """As in runs stored before version 3."""
        batches = even_batches(lengths, batch_size_for(len(lengths), MOST_CAPTIONS))
        return cls(lengths, np.cumsum([len(batch) for batch in batches])[:-1])

    def batches(self, random: np.random.Generator) -> list[Indices]:
        by_length = np.argsort(self.lengths + 2 * random.random(len(self.lengths)))
        batches = np.split(by_length, self.starts)
        return [batches[index] for index in random.permutation(len(batches))]
