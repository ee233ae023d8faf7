"""Decoders that learnt from photos with their captions: presets `classic` and `best`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from capsight.captioning.encoder_decoder import CaptionDecoder, CaptionerConfig, Features, Ranking
from capsight.captioning.retrieval import PhotoIndex
from capsight.captioning.sampling import sample
from capsight.captioning.search import Hypothesis, SearchOptions, SteppedDecoding, reranked, search
from capsight.captioning.vocabulary import Subwords
from capsight.vision.embeddings import Floats, log_odds, softmax, unit

CONSENSUS_REWARD = 8  # In log probability, for a CIDEr of 1 against the nearest photos' captions.
TEMPERATURE = 0.07  # Of those photos' weights.
SAMPLES_REWARD = 33  # Likewise, against the model's own samples.
EQUAL_SAY = 6000  # With so many training photos, the nearest ones count as much as the samples.
SPARE_TOKENS = 4  # By which a sample may outgrow the longest beam.


class SupervisedConfig(CaptionerConfig):
    # The confidence's log odds: a weight on those of the tokens' mean probability, and a constant.
    confidence: tuple[float, float] = (1, 0)
    samples: int = Field(0, ge=0, le=250)  # Captions that are drawn to rank the beams by.


class SupervisedExport(SupervisedConfig):
    kind: Literal["onnx-direct"] = "onnx-direct"
    int8: bool
    subwords: bool


@dataclass(frozen=True)
class SupervisedDecoder(CaptionDecoder[SupervisedConfig]):
    INPUT = "features"
    index: PhotoIndex | None = None

    def inputs(self, features: Features) -> Floats:
        return features.astype(np.float32)

    def rank(self, features: Features, options: SearchOptions) -> list[Ranking]:
        inputs = self.inputs(features)
        decoding, rankings = SteppedDecoding(self.stepper, inputs), []
        for photo, found in enumerate(search(decoding, len(features), self.vocabulary, options)):
            if self.index and options.beams > 1:
                consensus = self._consensus(self.index, features[photo, 0], found)
                rewards = CONSENSUS_REWARD * consensus
                if self.config.samples:
                    expected = self._expected(self.index, inputs[photo, None], found, options)
                    say = min(1, len(self.index.scenes) / EQUAL_SAY) ** 0.5
                    rewards = SAMPLES_REWARD * (expected + say * consensus)
                found = [found[p] for p in reranked(found, rewards, options.length_penalty)]
            rankings.append(Ranking(found, [log_odds(found[0].mean_probability, margin=1e-4)]))
        return rankings

    @property
    def confidence_weights(self) -> Sequence[float]:
        return self.config.confidence

    def arrays(self) -> dict[str, NDArray[Any]]:
        return self.index.arrays() if self.index else {}

    def export_config(self, int8: bool) -> SupervisedExport:
        settings = self.config.model_dump(include={*SupervisedConfig.model_fields} - {"kind"})
        subwords = isinstance(self.vocabulary, Subwords)
        return SupervisedExport(**settings, int8=int8, subwords=subwords)

    def _consensus(self, index: PhotoIndex, embedding: Floats, found: list[Hypothesis]) -> Floats:
        """Each caption's CIDEr against those of the training photos most like this one."""
        near, cosines = index.nearest(unit(unit(embedding[None]) - index.centre))
        run = self.vocabulary.scored_run(hypothesis.tokens for hypothesis in found)
        return index.consensus(run, near[0], softmax(cosines / TEMPERATURE)[0])

    def _expected(
        self, index: PhotoIndex, inputs: Floats, found: list[Hypothesis], options: SearchOptions
    ) -> Floats:
        """Each caption's CIDEr against the model's own samples: minimum Bayes risk decoding.

        The likeliest caption may rest on one guess. This prefers what most samples agree on.
        """
        longest = max(len(hypothesis.tokens) for hypothesis in found) + SPARE_TOKENS
        options = options.model_copy(update={"max_length": min(longest, options.max_length)})
        drawn = sample(self.stepper, inputs, self.config.samples, self.vocabulary, options)
        run = self.vocabulary.scored_run
        return index.cider(run(hypothesis.tokens for hypothesis in found), run(drawn)).mean(1)
