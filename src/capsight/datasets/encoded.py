"""A split's photos with their cached features."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsight.captioning.encoder_decoder import CaptionDecoder
from capsight.captioning.pipeline import Description
from capsight.captioning.search import SearchOptions
from capsight.datasets.entries import Record
from capsight.metrics.scores import Scorer
from capsight.progress import progress_bar
from capsight.vision.cache import Features, cached_features
from capsight.vision.preprocessing import Encoder

BEAMS_AT_ONCE = 192  # Over all photos. Each holds a score for every word.


@dataclass(frozen=True)
class EncodedSplit:
    records: list[Record]
    features: Features  # A row for each record.

    @classmethod
    def extract(cls, records: list[Record], backbone: Encoder) -> "EncodedSplit":
        features = cached_features(backbone, [record.path for record in records])
        return cls([records[place] for place in features.readable], features)

    @property
    def captions(self) -> list[list[str]]:
        return [record.captions for record in self.records]

    @property
    def digest(self) -> str:
        return hashlib.sha256(
            json.dumps([self.features.digest, self.captions]).encode()
        ).hexdigest()

    def batches(self, beams: int) -> Iterator[NDArray[np.float16]]:
        size = max(1, BEAMS_AT_ONCE // beams)
        with progress_bar("Captions", len(self.records), "photo") as bar:
            for start in range(0, len(self.records), size):
                yield (features := self.features[start : start + size])
                bar.update(len(features))

    def describe(self, decoder: CaptionDecoder[Any], options: SearchOptions) -> list[Description]:
        batches = self.batches(options.beams)
        return [said for batch in batches for said in decoder.describe(batch, options)]

    def greedy_scores(self, decoder: CaptionDecoder[Any], scorer: Scorer) -> dict[str, float]:
        """A quick measure, for between epochs."""
        described = self.describe(decoder, decoder.config.search.model_copy(update={"beams": 1}))
        scores = scorer([description.caption for description in described]).totals()
        return {name: scores[name] for name in ("cider", "bleu4")}
