"""A split's photos with their cached features."""

import hashlib
import json
from dataclasses import dataclass

from capsight.captioning.pipeline import Description, Encoder, Writer
from capsight.datasets import Record
from capsight.inference.rules import SearchOptions
from capsight.metrics.scores import Scorer
from capsight.progress import progress_bar
from capsight.vision.cache import Features, cached_features

DECODED_AT_ONCE = 64


@dataclass(frozen=True)
class Featured:
    records: list[Record]
    features: Features  # A row for each record.

    @classmethod
    def extract(cls, records: list[Record], backbone: Encoder) -> "Featured":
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

    def describe(self, writer: Writer, options: SearchOptions) -> list[Description]:
        descriptions: list[Description] = []
        with progress_bar("Captions", len(self.records), "photo") as bar:
            for start in range(0, len(self.records), DECODED_AT_ONCE):
                features = self.features[start : start + DECODED_AT_ONCE]
                descriptions += writer.describe(features, options)
                bar.update(len(features))
        return descriptions

    def greedy_scores(self, writer: Writer, scorer: Scorer) -> dict[str, float]:
        """A quick measure, for between epochs."""
        described = self.describe(writer, writer.config.search.model_copy(update={"beams": 1}))
        scores = scorer([description.caption for description in described]).totals()
        return {name: scores[name] for name in ("cider", "bleu4")}
