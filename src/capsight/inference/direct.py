"""Writes captions straight from a photo's features: presets `classic` and `best`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from capsight.captioning.pipeline import CaptionerConfig, Description, Tagger
from capsight.errors import CapsightError
from capsight.inference.decoding import SteppedDecoding, Stepper
from capsight.inference.examples import Precedents
from capsight.inference.rules import SearchOptions
from capsight.inference.search import Decoding, Hypothesis, search
from capsight.inference.vocabulary import Vocabulary

AGREEMENT_REWARD = 8  # In log probability, for a CIDEr of 1 against the nearest precedents.


class DirectConfig(CaptionerConfig):
    # The confidence's log odds: a weight on those of the tokens' mean probability, and a constant.
    confidence: tuple[float, float] = (1, 0)


@dataclass(frozen=True)
class DirectWriter:
    config: DirectConfig
    stepper: Stepper
    vocabulary: Vocabulary
    precedents: Precedents | None = None

    def decoding(self, features: NDArray[np.float16]) -> Decoding:
        return SteppedDecoding(self.stepper, features.astype(np.float32))

    def describe(self, features: NDArray[np.float16], options: SearchOptions) -> list[Description]:
        found = search(self.decoding(features), len(features), self.vocabulary, options)
        found = [self._ranked(*pair, options) for pair in zip(features, found, strict=True)]
        return [Description.of(h, self._confidence(h[0]), self.vocabulary, options) for h in found]

    def tagger(self, words: Sequence[str] | None) -> Tagger:
        raise CapsightError("This model has no keywords. Use the built-in model for them.")

    def _ranked(
        self, features: NDArray[np.float16], found: list[Hypothesis], options: SearchOptions
    ) -> list[Hypothesis]:
        """Favours what was said of the training photos most like this one."""
        if self.precedents is None or options.beams == 1:
            return found
        run = self.vocabulary.scored_run(hypothesis.tokens for hypothesis in found)
        merits = [hypothesis.merit(options.length_penalty) for hypothesis in found]
        totals = merits + AGREEMENT_REWARD * self.precedents.agreement(features[0], run)
        return [found[place] for place in np.argsort(-totals, kind="stable")]

    def _confidence(self, best: Hypothesis) -> float:
        weight, constant = self.config.confidence
        chance = min(max(best.mean_probability, 1e-4), 1 - 1e-4)
        return 1 / (1 + math.exp(-constant) * (1 / chance - 1) ** weight)
