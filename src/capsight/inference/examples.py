"""Described scenes, whose captions say what a photo near them is likely to be called.

Shapes: B photos, N scenes, R the width of their vectors, K candidates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from capsight.inference.vectors import Floats, dots, quantised, softmax, unit
from capsight.inference.vocabulary import END
from capsight.metrics.token_cider import Run, TokenCider

NEIGHBOURS = 48
PRECEDENT_TEMPERATURE = 0.07


@dataclass(frozen=True)
class Examples:
    scenes: NDArray[np.int8]  # [N, R] unit vectors, each scaled to fill the range
    captions: NDArray[np.uint16]  # Of all scenes, as one run for `TokenCider`.
    starts: NDArray[np.int32]  # [N + 1] of each scene in that run
    rarity: NDArray[np.uint8]

    @classmethod
    def of(cls, vectors: Floats, runs: Sequence[Run], **others: Any) -> Self:
        """`runs` holds each scene's captions. `others` are a subclass's fields."""
        starts = np.cumsum([0, *map(len, runs)]).astype(np.int32)
        captions, rarity = np.concatenate(runs).astype(np.uint16), TokenCider.fit(runs, END).rarity
        return cls(quantised(vectors), captions, starts, rarity, **others)

    @cached_property
    def scene_vectors(self) -> Floats:
        return unit(self.scenes)

    @cached_property
    def cider(self) -> TokenCider:
        return TokenCider(self.rarity, END)

    def nearest(self, photos: Floats) -> tuple[NDArray[np.int64], Floats]:
        """[B, R] to the nearest scenes and their cosines, each [B, NEIGHBOURS]."""
        cosines, count = dots(photos, self.scene_vectors), min(NEIGHBOURS, len(self.scenes))
        near = np.argpartition(cosines, -count, axis=1)[:, -count:]
        return near, np.take_along_axis(cosines, near, 1)

    def consensus(self, candidates: Run, near: NDArray[np.int64], weights: Floats) -> Floats:
        """Each candidate's CIDEr, if the photo's references were those of a scene near it."""
        runs = [self.captions[self.starts[scene] : self.starts[scene + 1]] for scene in near]
        counts = np.array([np.count_nonzero(run == END) for run in runs])
        ciders = self.cider(candidates, np.concatenate(runs))
        return np.vecdot(ciders, np.repeat(weights / counts, counts))


@dataclass(frozen=True)
class Precedents(Examples):
    """A `best` model's training photos, as the backbone's embeddings of the whole photo."""

    centre: Floats  # [R]

    def agreement(self, whole: Floats, candidates: Run) -> Floats:
        """[K], for the photo with this [R] embedding."""
        near, cosines = self.nearest(unit(unit(whole[None]) - self.centre))
        return self.consensus(candidates, near[0], softmax(cosines / PRECEDENT_TEMPERATURE)[0])

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {f"precedents.{field.name}": getattr(self, field.name) for field in fields(self)}

    @classmethod
    def take(cls, arrays: dict[str, NDArray[Any]]) -> Self | None:
        """Removes its own from a folder's arrays, if they are there."""
        keys = [f"precedents.{field.name}" for field in fields(cls)]
        return cls(*map(arrays.pop, keys)) if all(key in arrays for key in keys) else None
