"""Chooses among a grounded decoder's candidates, and says how far to trust the choice.

Shapes: B photos, V tokens, C things.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from capsight.inference.grounding import Floats, GroundingSettings, Index, Sight, log_odds, presence
from capsight.inference.search import Decoding, Hypothesis
from capsight.inference.vocabulary import Vocabulary

TYPICAL_LENGTH = 11  # Tokens. It keeps the rewards at one scale, whatever the length penalty.


class Judge:
    """Knows what is likely to be in each photo of a batch."""

    def __init__(
        self, sight: Sight, index: Index, vocabulary: Vocabulary, settings: GroundingSettings
    ) -> None:
        self._sight, self._settings, self._thing_of = sight, settings, index.thing_of
        self._minor = vocabulary.minor | vocabulary.stops
        self._presence = presence(sight, settings)  # [B, C]
        sure = np.where(index.objects, settings.sure_of_object, settings.sure_of_other)
        self._doubt = settings.doubt_cost * np.maximum(0, log_odds(sure) - self._presence)
        self._doubt[:, 0] = 0

    def steer(self, decoding: Decoding) -> Decoding:
        """Makes doubtful things dearer. A ban would garble the sentence."""
        costs = self._settings.search_share * self._doubt[:, self._thing_of]
        return _Steered(decoding, costs.astype(np.float32))

    def rank(self, photo: int, found: Sequence[Hypothesis], penalty: float) -> list[Hypothesis]:
        """The candidates with the decoder's own probabilities, the best first."""
        settings, merits, plain = self._settings, [], []
        for candidate in found:
            named = self._thing_of[list(candidate.tokens)]
            steering = settings.search_share * float(self._doubt[photo, named].sum())
            plain.append(Hypothesis(candidate.tokens, candidate.log_probability + steering))
            things = np.unique(named[named > 0])
            likely = 1 / (1 + np.exp(-self._presence[photo, things]))
            merits.append(
                plain[-1].rank(penalty) * TYPICAL_LENGTH**penalty
                - self._doubt[photo, things].sum()
                + settings.mention_reward * (likely**2).sum()
            )
        total = np.array(merits) + settings.agreement_reward * self._agreement(found)
        return [plain[index] for index in np.argsort(-total, kind="stable")]

    def signs(self, photo: int, ranked: Sequence[Hypothesis]) -> list[float]:
        """What tells a good first choice from a poor one."""
        named = self._thing_of[list(ranked[0].tokens)]
        odds = self._presence[photo, named[named > 0]]
        return [
            ranked[0].rank(1),
            float(self._sight.familiarity[photo]),
            float(odds.min()) if len(odds) else 0.0,
            float(self._agreement(ranked)[0]),
        ]

    def confidence(self, photo: int, ranked: Sequence[Hypothesis]) -> float:
        odds = np.dot(self._settings.confidence, [*self.signs(photo, ranked), 1])
        return float(max(0, 1 - self._sight.not_a_photo[photo]) / (1 + np.exp(-odds)))

    def _agreement(self, found: Sequence[Hypothesis]) -> Floats:
        """Each candidate's mean overlap with all, in words that matter and in pairs of words."""
        bags = [{*pairwise(c.tokens), *(t for t in c.tokens if not self._minor[t])} for c in found]
        overlaps = [[len(a & b) / max(1, len(a) * len(b)) ** 0.5 for b in bags] for a in bags]
        return np.mean(overlaps, axis=1)


class _Steered:
    def __init__(self, decoding: Decoding, costs: NDArray[np.float32]) -> None:
        self._decoding, self._costs = decoding, costs  # [B, V]
        self._photo_of = np.arange(len(costs))

    def step(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        return self._decoding.step(tokens) - self._costs[self._photo_of]

    def reorder(self, rows: NDArray[np.int64]) -> None:
        self._decoding.reorder(rows)
        self._photo_of = self._photo_of[rows]
