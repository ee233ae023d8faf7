"""A model's scores on one split, beside those of a caption that ignores the photo."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from capsight.captions.datasets import Dataset, Record
from capsight.captions.featured import Featured
from capsight.inference.captioner import Description, Writer
from capsight.inference.search import SearchOptions
from capsight.metrics.scores import Scorer, Scores
from capsight.vision.backbone import Backbone

CONSTANT_CANDIDATES, CONSTANT_JUDGES = 50, 200


@dataclass(frozen=True)
class Evaluation:
    records: list[Record]
    descriptions: list[Description]
    scores: Scores
    constant_caption: str
    constant_scores: Scores

    def summary(self) -> dict[str, Any]:
        distinct = {description.caption for description in self.descriptions}
        return {
            **self.scores.summary(),
            "split": self.records[0].split,
            "distinct": 100 * len(distinct) / len(self.records),
            "constant": {"caption": self.constant_caption, **self.constant_scores.totals()},
        }


def evaluate(
    dataset: Dataset, split: str | None, backbone: Backbone, writer: Writer, options: SearchOptions
) -> Evaluation:
    names = dataset.split_names()
    photos = Featured.extract(dataset.split(split or names[-1]), backbone)
    descriptions = photos.describe(writer, options)
    scorer = Scorer(photos.captions)
    constant = _constant_caption(dataset.split(names[0]))
    scores = scorer([description.caption for description in descriptions])
    return Evaluation(
        photos.records, descriptions, scores, constant, scorer([constant] * len(descriptions))
    )


def _constant_caption(records: list[Record]) -> str:
    """Of the most repeated captions, the one with the best CIDEr on a sample of the photos."""
    judges = records[:: max(1, len(records) // CONSTANT_JUDGES)]
    scorer = Scorer([record.captions for record in judges])
    counts = Counter(caption for record in records for caption in record.captions)
    return max(
        (caption for caption, _ in counts.most_common(CONSTANT_CANDIDATES)),
        key=lambda caption: scorer([caption] * len(judges)).totals()["cider"],
    )
