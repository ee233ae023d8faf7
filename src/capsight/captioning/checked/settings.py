"""The checks' thresholds, chosen on validation images, and the model's `config.json`."""

from dataclasses import dataclass
from typing import Literal

from capsight.runtime.model_folder import ModelConfig


@dataclass(frozen=True)
class Thresholds:
    scale: float = 145  # From SigLIP's cosines to logits.
    settled: float = 0.9  # The chance of one thing above which the large tower is not asked.
    large_share: float = 0.65  # Of the logits, where it is.
    writer_bonus: float = 1.5  # In logits, for the things that the writer names too.
    read_penalty: float = 5  # Likewise, for a thing whose name is written in the image.
    # The chance that a name needs to be written: a broad kind, an everyday name, and a rare one.
    sure_of_kind: float = 0.6
    sure: float = 0.67
    sure_of_rare: float = 0.8
    likely: float = 0.35  # Any name's, where the writer offers no better one.
    overruling: float = 0.63  # Any name's, to replace a subject of the writer's that may be true.
    living: float = 0.15  # The least chance of an animal or a plant that the writer names.
    outdone: float = 0.25  # Below this share of the subject's chance, the writer's word gives way.
    subject_rank: int = 40  # How many things may fit better than the writer's subject.
    # What a claim needs: 100 times the rise in the caption's cosine, plus twice the log of twice
    # the writer's probability. The writer is seldom wrong about its first detail or a place.
    support: float = 0.0
    early_support: float = -1.0
    seen_rank: int = 12  # SigLIP sees a thing that no more things outdo, which adds to its support.
    seen_bonus: float = 1.0
    unseen: float = 0.4  # The writer's least probability for any other thing, places aside.
    unseen_after_gap: float = 0.6
    unseen_place: float = 0.3
    least_gain: float = -0.5  # Of a second detail.
    clear_gain: float = 5  # In cosine, which makes up for that.
    doubted_gain: float = -1  # Below it, an unseen thing in a finished caption is doubted.
    animal: float = 0.08  # The least share of one kind of animal, among all that SigLIP sees.
    # The least probability, in the writer's own view, of a verb, a colour and another modifier.
    verb: float = 0.33
    colour: float = 0.3
    modifier: float = 0.45
    count: float = 0.4
    kind_scale: float = 110
    photo_margin: float = 0.03  # By which a thing must fit better than a kind of graphic does.
    graphic: float = 0.5  # The chance above which an image is no photo.
    kind: float = 0.65  # The chance that a kind of graphic needs to be named.
    text_in_photo: float = 0.9
    text: float = 0.75  # The OCR's confidence in each letter of what is quoted.


class CheckedConfig(ModelConfig):
    kind: Literal["checked"] = "checked"
    writer: str
    backbone: str
    large_backbone: str  # Its image tower gives a second opinion on the subject.
