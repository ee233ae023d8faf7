"""Steers a grounded decoder, chooses among its candidates, and says how far to trust the choice.

Shapes: B photos, V tokens, C things.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from capsight.inference.grounding import GroundingSettings, Index, Sight, Things
from capsight.inference.search import Decoding, Hypothesis
from capsight.inference.vectors import Floats, log_odds
from capsight.inference.vocabulary import Vocabulary


@dataclass(frozen=True)
class Candidate:
    hypothesis: Hypothesis  # With the decoder's own probability.
    consensus: float
    oddities: float
    presence: Floats  # The chance of each thing that it names.
    objects: NDArray[np.bool_]  # Which of those are object classes.


class Judge:
    """Knows what is likely to be in each photo of a batch."""

    def __init__(
        self, sight: Sight, index: Index, things: Things, settings: GroundingSettings
    ) -> None:
        self._sight, self._index, self._things, self._settings = sight, index, things, settings
        vote, probe, constant = settings.presence
        # Most other things are in too few scenes for the probe to have learnt them.
        fitted = vote * sight.votes + probe * sight.probed + constant
        odds = np.where(things.objects, fitted, sight.votes + constant)  # [B, C]
        self._presence = 1 / (1 + np.exp(-odds))
        sure = np.where(things.objects, settings.sure_of_object, settings.sure_of_other)
        self._doubt = (settings.doubt_cost * np.maximum(0, log_odds(sure) - odds)).astype("f4")
        self._doubt[:, 0] = 0

    def steer(self, decoding: Decoding) -> Decoding:
        """Makes doubtful things dearer. A ban would garble the sentence."""
        return _Steered(decoding, self._doubt, self._things)

    def candidates(
        self, photo: int, found: Sequence[Hypothesis], vocabulary: Vocabulary
    ) -> list[Candidate]:
        run = vocabulary.scored_run(hypothesis.tokens for hypothesis in found)
        ciders = self._index.consensus(run, self._sight.near[photo], self._sight.weights[photo])
        candidates = []
        for hypothesis, cider, odd in zip(
            found, ciders, self._index.cider.oddities(run), strict=True
        ):
            named = self._things.named_by(hypothesis.tokens)
            steering = float(self._doubt[photo, named].sum())
            plain = Hypothesis(hypothesis.tokens, hypothesis.log_probability + steering)
            things = sorted(set(named.tolist()) - {0})
            presence, objects = self._presence[photo, things], self._things.objects[things]
            candidates.append(Candidate(plain, cider, odd, presence, objects))
        return candidates

    def merit(self, candidate: Candidate, length_penalty: float) -> float:
        settings, presence, objects = self._settings, candidate.presence, candidate.objects
        risks = np.where(objects, settings.object_risk, settings.other_risk) * (1 - presence)
        rewards = np.where(objects, settings.object_reward, settings.other_reward) * presence**2
        return (
            candidate.hypothesis.merit(length_penalty)
            + settings.consensus_reward * candidate.consensus
            - settings.oddity_cost * candidate.oddities
            + float((rewards - risks).sum())
        )

    def signs(self, photo: int, chosen: Candidate) -> list[float]:
        """What tells a good choice from a poor one."""
        return [self._sight.familiarity[photo], chosen.consensus, chosen.presence.min(initial=1)]

    def confidence(self, photo: int, chosen: Candidate) -> float:
        odds = np.dot(self._settings.confidence, [*self.signs(photo, chosen), 1])
        return float(max(0, 1 - self._sight.not_a_photo[photo]) / (1 + np.exp(-odds)))


class _Steered:
    def __init__(self, decoding: Decoding, doubt: NDArray[np.float32], things: Things) -> None:
        self._decoding, self._doubt, self._things = decoding, doubt, things
        self._costs, self._photo_of = doubt[:, things.of_token], np.arange(len(doubt))

    def step(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        costs = self._costs[self._photo_of]  # [rows, V]
        rows, pairs = np.nonzero(tokens[:, None] == self._things.pairs[:, 0])
        first, second, thing = self._things.pairs[pairs].T
        # The first token has paid for its own thing, which the pair does not name.
        costs[rows, second] = self._doubt[self._photo_of[rows], thing] - costs[rows, first]
        return np.subtract(self._decoding.step(tokens), costs, out=costs)

    def reorder(self, rows: NDArray[np.int64]) -> None:
        self._decoding.reorder(rows)
        self._photo_of = self._photo_of[rows]
