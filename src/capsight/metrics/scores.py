"""Scores of a whole set of captions, with bootstrap intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsight.metrics.intervals import Estimate, from_resamples
from capsight.metrics.statistics import ORDERS, References
from capsight.metrics.tokenizer import tokenize

SCORE_NAMES = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider")
RESAMPLES = 1000


@dataclass(frozen=True)
class Scores:
    """All scores are times 100, as papers print them."""

    statistics: NDArray[np.float64]  # [photos, 12], from `References.statistics`

    def totals(self) -> dict[str, float]:
        values = _from_sums(self.statistics.sum(0), len(self.statistics))
        return dict(zip(SCORE_NAMES, values.tolist(), strict=True))

    def intervals(self) -> dict[str, list[float]]:
        """95% intervals from resampling the photos. CIDEr's weights stay those of the whole set."""
        bounds = np.percentile(self._resampled(), [2.5, 97.5], axis=0)
        return dict(zip(SCORE_NAMES, bounds.T.tolist(), strict=True))

    def minus(self, other: "Scores") -> dict[str, Estimate]:
        """Each score's lead over another model's on the same photos, with a paired interval."""
        ours, theirs, spreads = (
            self.totals(),
            other.totals(),
            self._resampled() - other._resampled(),
        )
        return {
            name: from_resamples(ours[name] - theirs[name], spread, len(self.statistics))
            for name, spread in zip(SCORE_NAMES, spreads.T, strict=True)
        }

    def summary(self) -> dict[str, Any]:
        return {**self.totals(), "count": len(self.statistics), "intervals": self.intervals()}

    def photo_ciders(self) -> NDArray[np.float64]:
        return 100 * self.statistics[:, -1]

    def _resampled(self) -> NDArray[np.float64]:
        """[RESAMPLES, 6]. The draws depend on the count alone, so two models' rows are paired."""
        count, random = len(self.statistics), np.random.default_rng(0)
        sums = [
            np.bincount(random.integers(count, size=count), minlength=count) @ self.statistics
            for _ in range(RESAMPLES)
        ]
        return _from_sums(np.array(sums), count)


class Scorer:
    """Scores captions against fixed references: a list of them for each photo."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = References([[tokenize(text) for text in photo] for photo in references])

    def __call__(self, captions: Sequence[str]) -> Scores:
        rows = [self._references.statistics(i, tokenize(text)) for i, text in enumerate(captions)]
        return Scores(np.array(rows, dtype=np.float64))


def _from_sums(sums: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """[..., 12] summed statistics to [..., 6] scores. The small terms are pycocoevalcap's."""
    matches, guesses, length, closest, means = np.split(
        sums, [ORDERS, 2 * ORDERS, 2 * ORDERS + 1, 2 * ORDERS + 2], axis=-1
    )
    precisions = np.cumprod((matches + 1e-15) / (guesses + 1e-9), axis=-1)
    brevity = np.exp(np.minimum(0, 1 - (closest + 1e-9) / (length + 1e-15)))
    bleu = brevity * precisions ** (1 / np.arange(1, ORDERS + 1))
    return 100 * np.concatenate([bleu, means / count], axis=-1)
