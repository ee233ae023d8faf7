"""Decoders that learnt from photos with their captions: presets `classic` and `best`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from capsight.captioning.encoder_decoder import CaptionDecoder, CaptionerConfig, Features, Ranking
from capsight.captioning.retrieval import PhotoIndex
from capsight.captioning.search import Hypothesis, SearchOptions, SteppedDecoding, reranked, search
from capsight.captioning.vocabulary import Subwords
from capsight.vision.embeddings import Floats, log_odds, softmax, unit

CONSENSUS_REWARD = 8  # In log probability, for a CIDEr of 1 against the nearest photos' captions.
TEMPERATURE = 0.07  # Of those photos' weights.


class SupervisedConfig(CaptionerConfig):
    # The confidence's log odds: a weight on those of the tokens' mean probability, and a constant.
    confidence: tuple[float, float] = (1, 0)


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
        decoding, rankings = SteppedDecoding(self.stepper, self.inputs(features)), []
        for photo, found in enumerate(search(decoding, len(features), self.vocabulary, options)):
            if self.index and options.beams > 1:
                rewards = CONSENSUS_REWARD * self._consensus(self.index, features[photo, 0], found)
                found = [found[p] for p in reranked(found, rewards, options.length_penalty)]
            rankings.append(Ranking(found, [log_odds(found[0].mean_probability, margin=1e-4)]))
        return rankings

    @property
    def confidence_weights(self) -> Sequence[float]:
        return self.config.confidence

    def arrays(self) -> dict[str, NDArray[Any]]:
        return self.index.arrays() if self.index else {}

    def export_config(self, int8: bool) -> SupervisedExport:
        settings = self.config.model_dump(include={"preprocessing", "search", "confidence"})
        subwords = isinstance(self.vocabulary, Subwords)
        return SupervisedExport(**settings, int8=int8, subwords=subwords)

    def _consensus(self, index: PhotoIndex, embedding: Floats, found: list[Hypothesis]) -> Floats:
        """Each caption's CIDEr against those of the training photos most like this one."""
        near, cosines = index.nearest(unit(unit(embedding[None]) - index.centre))
        run = self.vocabulary.scored_run(hypothesis.tokens for hypothesis in found)
        return index.consensus(run, near[0], softmax(cosines / TEMPERATURE)[0])
