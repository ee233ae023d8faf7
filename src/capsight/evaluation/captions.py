"""A model's scores on one split, beside those of a caption that ignores the photo."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from capsight.captioning.encoder_decoder import EncoderDecoder
from capsight.captioning.pipeline import CaptionOptions, Description, Pipeline
from capsight.datasets import Dataset, Record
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


def evaluate(
    dataset: Dataset,
    split: str | None,
    pipeline: Pipeline,
    options: CaptionOptions,
    detected: Mapping[str, list[str]] | None,
) -> Evaluation:
    names = dataset.split_names()
    records, descriptions = _described(dataset.split(split or names[-1]), pipeline, options)
    references = [record.captions for record in records]
    scorer = Scorer(references)
    constant = _constant_caption(dataset.split(names[0]))
    captions = [description.caption for description in descriptions]
    seen = [(detected or {}).get(record.path.name) for record in records]
    if detected is not None and None in seen:
        log.warning(
            "--objects lacks %d of the photos; only references count there.", seen.count(None)
        )
    objects = object_scores(captions, references, [names or [] for names in seen])
    scores, baseline = scorer(captions), scorer([constant] * len(captions))
    return Evaluation(records, descriptions, scores, constant, baseline, objects)


def _described(
    records: list[Record], pipeline: Pipeline, options: CaptionOptions
) -> tuple[list[Record], list[Description]]:
    """Unreadable photos are named and left out. Features go through the cache, if there are any."""
    if isinstance(captioner := pipeline.captioner, EncoderDecoder):
        search = captioner.decoder.config.search_for(options)
        photos = EncodedSplit.extract(records, captioner.encoder)
        return photos.records, photos.describe(captioner.decoder, search)
    results = pipeline.describe([record.path for record in records], options)
    readable, descriptions = [], []
    with progress_bar("Captions", len(records), "photo") as bar:
        for record, (_, said) in zip(records, results, strict=True):
            if isinstance(said, PhotoError):
                log.warning("%s: %s; skipped", record.path, said)
            else:
                readable.append(record)
                descriptions.append(said)
            bar.update()
    if not readable:
        raise CapsightError(f"None of the {len(records)} photos can be read. See the causes above.")
    return readable, descriptions


def _constant_caption(records: list[Record]) -> str:
    """Of the most repeated captions, the one with the best CIDEr on a sample of the photos."""
    sample = records[:: max(1, len(records) // CONSTANT_PHOTOS)]
    scorer = Scorer([record.captions for record in sample])
    counts = Counter(caption for record in records for caption in record.captions)
    return max(
        (caption for caption, _ in counts.most_common(CONSTANT_CANDIDATES)),
        key=lambda caption: scorer([caption] * len(sample)).totals()["cider"],
    )
