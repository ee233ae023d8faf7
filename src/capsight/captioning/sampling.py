"""Captions drawn from a decoder, to stand in for the references that a new photo lacks.

Shapes: N captions still being written, T tokens so far, V words.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsight.captioning.search import SearchOptions, SteppedDecoding, Stepper
from capsight.captioning.vocabulary import END, START, UNKNOWN, Vocabulary

NOISE_ROWS, NOISE_STRIDE = 251, 67  # Primes, so that no caption meets a row twice.


def sample(
    stepper: Stepper,
    inputs: NDArray[Any],
    count: int,
    vocabulary: Vocabulary,
    options: SearchOptions,
) -> list[list[int]]:
    """`count` captions of one photo, whose `inputs` are [1, ...], as tokens after the prefix."""
    decoding, noise = SteppedDecoding(stepper, inputs), _gumbel_noise(len(vocabulary))
    for token in (START, *vocabulary.encode(options.prefix)):
        scores = decoding.step(np.array([token]))  # [1, V]
    numbers, rows = np.arange(count), np.zeros(count, np.int64)  # [N]; their rows in `decoding`
    written, ended = np.empty((count, 0), np.int64), list[list[int]]()  # [N, T]
    for length in range(options.max_length):
        tokens = (scores + noise[(numbers + NOISE_STRIDE * length) % NOISE_ROWS]).argmax(1)
        going = (tokens != END) & ~vocabulary.stops[tokens]
        ended += written[~going].tolist()
        numbers, written = numbers[going], np.column_stack([written, tokens])[going]
        if not going.any():
            break
        decoding.reorder(rows[going])
        scores, rows = decoding.step(tokens[going]), np.arange(len(numbers))
    return ended + written.tolist()


@lru_cache(maxsize=2)
def _gumbel_noise(words: int) -> NDArray[np.float32]:
    """Every photo gets the same, so its caption is repeatable. The largest noisy score is a fair
    draw, and unlike a running total it seldom moves with a runtime's rounding."""
    noise = np.random.default_rng(0).gumbel(size=(NOISE_ROWS, words)).astype(np.float32)
    noise[:, [START, UNKNOWN]] = -np.inf
    return noise
