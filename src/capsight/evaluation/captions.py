"""A model's scores on one split, beside those of a caption that ignores the photo."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from capsight.captioning.encoder_decoder import EncoderDecoder
from capsight.captioning.pipeline import CaptionOptions, Description, Pipeline
from capsight.datasets import Record
from capsight.datasets.encoded import EncodedSplit
from capsight.errors import CapsightError, PhotoError
from capsight.metrics.objects import object_scores
from capsight.metrics.scores import Scorer, Scores
from capsight.progress import progress_bar

log = logging.getLogger(__name__)

CONSTANT_CANDIDATES, CONSTANT_PHOTOS = 50, 200


@dataclass(frozen=True)
class Evaluation:
    records: list[Record]
    descriptions: list[Description]
    scores: Scores
    constant_caption: str
    constant_scores: Scores
    objects: dict[str, float | None]

    @classmethod
    def of(
        cls,
        records: list[Record],
        described: Mapping[Path, Description],
        constant: str,
        detected: Mapping[str, list[str]],
    ) -> "Evaluation":
        descriptions = [described[record.path] for record in records]
        captions = [description.caption for description in descriptions]
        scorer = Scorer(references := [record.captions for record in records])
        seen = [detected.get(record.path.name, []) for record in records]
        objects = object_scores(captions, references, seen)
        scores, baseline = scorer(captions), scorer([constant] * len(captions))
        return cls(records, descriptions, scores, constant, baseline, objects)

    def summary(self) -> dict[str, Any]:
        distinct = {description.caption for description in self.descriptions}
        surest_first = np.argsort([-d.confidence for d in self.descriptions], kind="stable")
        halves = np.array_split(self.scores.photo_ciders()[surest_first], min(2, len(self.records)))
        return {
            **self.scores.summary(),
            **self.objects,
            "cider_by_confidence": [float(half.mean()) for half in halves],
            "split": self.records[0].split,
            "distinct": 100 * len(distinct) / len(self.records),
            "constant": {"caption": self.constant_caption, **self.constant_scores.totals()},
        }


def drawn(count: int, most: int | None) -> list[int]:
    """A fixed random sample of places. Its beginning is a fair sample too."""
    return np.random.default_rng(0).permutation(count)[:most].tolist()


def describe(
    records: list[Record], pipeline: Pipeline, options: CaptionOptions, cached: bool = True
) -> dict[Path, Description]:
    """Unreadable photos are named and left out. With `cached`, features go through the cache."""
    if cached and isinstance(captioner := pipeline.captioner, EncoderDecoder):
        search = captioner.decoder.config.search_for(options)
        photos = EncodedSplit.extract(records, captioner.encoder)
        paths = (record.path for record in photos.records)
        return dict(zip(paths, photos.describe(captioner.decoder, search), strict=True))
    results, described = pipeline.describe([record.path for record in records], options), {}
    with progress_bar("Captions", len(records), "photo") as bar:
        for record, (_, said) in zip(records, results, strict=True):
            if isinstance(said, PhotoError):
                log.warning("%s: %s; skipped", record.path, said)
            else:
                described[record.path] = said
            bar.update()
    if not described:
        raise CapsightError(f"None of the {len(records)} photos can be read. See the causes above.")
    return described


def constant_caption(records: list[Record]) -> str:
    """Of the most repeated captions, the one with the best CIDEr on a sample of the photos."""
    sample = records[:: max(1, len(records) // CONSTANT_PHOTOS)]
    scorer = Scorer([record.captions for record in sample])
    counts = Counter(caption for record in records for caption in record.captions)
    return max(
        (caption for caption, _ in counts.most_common(CONSTANT_CANDIDATES)),
        key=lambda caption: scorer([caption] * len(sample)).totals()["cider"],
    )
