"""Fixed directions among SigLIP 2's embeddings, which `recipes/search` makes, and bit codes.

A code has a bit for each of an embedding's values, so a million fit in 96 MB. It only shortlists:
scores come from the embeddings.

Shapes: N images, D SigLIP's width, W = D / 64 words of a code.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from capsight.runtime.model_folder import BUILT_IN
from capsight.vision.embeddings import Floats

FILE = BUILT_IN / "search/space.safetensors"
WIDTH = 768
WORDS = WIDTH // 64
_BLOCK = 2**15  # Codes at a time, so that the work stays in the CPU's cache.


@dataclass(frozen=True)
class Space:
    mean: Floats  # [D] of everyday photos
    spread: Floats  # [D] their mean distance from it
    with_text: Floats  # [prompts, D] images that have text, each less the mean of those without

    def text_score(self, embedding: Floats) -> float:
        return float(np.vecdot(self.with_text, embedding).max())

    def code(self, embedding: Floats) -> bytes:
        return np.packbits(embedding > self.mean).tobytes()

    def estimates(self, query: Floats, codes: NDArray[np.uint64]) -> Floats:
        """[W, N] codes to [N] cosines, but for a constant. The query's larger half votes."""
        weights = query * self.spread
        votes = np.abs(weights) > np.median(np.abs(weights))
        signs, mask = (np.packbits(bits).view(np.uint64)[:, None] for bits in (weights > 0, votes))
        against = np.empty(codes.shape[1], np.uint16)
        for start in range(0, len(against), _BLOCK):
            differing = codes[:, start : start + _BLOCK] ^ signs
            differing &= mask
            np.bitwise_count(differing).sum(0, np.uint16, against[start : start + _BLOCK])
        return against * np.float32(-2 * np.abs(weights[votes]).mean())


@cache
def space() -> Space:
    return Space(**load_file(FILE))
