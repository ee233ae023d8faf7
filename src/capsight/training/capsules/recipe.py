"""`capsight capsules train`: from labelled images and the user's flags to a model folder."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field

from capsight.capsules.classifier import ClassifierConfig
from capsight.capsules.model import CapsuleModel
from capsight.capsules.presets import PATCH_GRID, build_network
from capsight.datasets.class_inputs import Inputs, Survey
from capsight.datasets.classes import Examples, read_examples
from capsight.errors import CapsightError
from capsight.runtime.hub import pin_of
from capsight.training.capsules.memory import require_room
from capsight.training.capsules.task import CapsuleTask
from capsight.training.loop import train
from capsight.training.run import Location, Run, Settings
from capsight.training.task import Recipe
from capsight.vision.backbone import Backbone
from capsight.vision.patches import patch_backbone
from capsight.vision.preprocessing import Preprocessing

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "facebook/dinov2-small"
SMALLEST_SIZE = 20


@dataclass(frozen=True)
class _Preset:
    recipe: Recipe
    batch_size: int
    augment: str = "none"
    largest_size: int = 0  # Larger images are scaled down to it, unless --size says otherwise.


_PRESETS = {
    "paper": _Preset(Recipe(10, 1.5e-3, max_gradient_norm=None, warmup=0.1), 128, "shift", 40),
    "compact": _Preset(Recipe(20, 4e-3, weight_decay=0.05), 128, "distort", 64),
    "pretrained": _Preset(Recipe(15, 1e-3, weight_decay=0.05), 32),
}


class CapsuleSettings(Settings):
    preset: Literal["paper", "compact", "pretrained"] = "compact"
    routing_iters: int = Field(3, ge=1, le=20)
    reconstruction: bool = True
    full_gradient: bool = False
    all_images: bool = False
    augment: Literal["none", "shift", "distort", "flip"] | None = None
    size: int | None = Field(None, ge=SMALLEST_SIZE, le=1024)
    batch_size: int | None = Field(None, ge=4)
    backbone: Location | None = None


def train_classifier(data: Path, out: Path, resume: bool, flags: Mapping[str, object]) -> None:
    run = Run(out, resume, CapsuleSettings, flags)
    settings, preset = run.settings, _PRESETS[run.settings.preset]
    if backbone := _backbone(settings):
        backbone.key_version = run.version
    splits = read_examples(data, hold_out=not settings.all_images)
    if "train" not in splits:
        raise CapsightError(f"{data} has no train split. It has: {', '.join(splits)}.")
    config = _configure(splits["train"], settings, backbone)
    batch_size = settings.batch_size or preset.batch_size
    require_room(config, batch_size)

    training = Inputs.read(splits["train"], config, backbone)
    if training.targets.any(0).sum() < 2:
        raise CapsightError(f"{data}: only one class has readable images. Add another class.")
    validation = Inputs.read(splits["val"], config, backbone) if "val" in splits else None
    torch.manual_seed(settings.seed)
    network = build_network(config)
    network.digit_caps.full_gradient = settings.full_gradient
    log.info(
        "%d images of %d classes at %dx%d, %d for validation; %s weights",
        len(training.targets),
        len(config.labels),
        *[config.preprocessing.size] * 2,
        len(validation.targets) if validation else 0,
        f"{sum(weight.numel() for weight in network.parameters()):,}",
    )
    model = CapsuleModel(config, network, backbone)
    task = CapsuleTask(model, training, validation, settings.augment or preset.augment, batch_size)
    train(task, preset.recipe, run)


def _backbone(settings: CapsuleSettings) -> Backbone | None:
    if settings.preset != "pretrained":
        if settings.backbone:
            raise CapsightError("--backbone goes with --preset pretrained.")
        return None
    if settings.size or settings.augment:
        raise CapsightError("Preset pretrained reads cached features: no --size or --augment.")
    return patch_backbone(settings.backbone or DEFAULT_BACKBONE, PATCH_GRID)


def _configure(
    examples: Examples, settings: CapsuleSettings, backbone: Backbone | None
) -> ClassifierConfig:
    labels, counts = examples.classes(), {len(labels) for labels in examples.labels}
    if len(labels) < 2:
        raise CapsightError(
            f"There is a single class, {labels[0]}. A classifier needs two: add a folder of "
            "other images, or give the folder that holds the class folders."
        )
    if backbone:
        preprocessing, channels, ink = backbone.preprocessing, 3, False
    else:
        survey, largest = Survey.of(examples), _PRESETS[settings.preset].largest_size
        size = settings.size or int(np.clip(survey.side, SMALLEST_SIZE, largest))
        preprocessing = Preprocessing(size=size, mean=(0, 0, 0), std=(1, 1, 1))
        channels, ink = 3 if survey.colour else 1, survey.centred_ink and size == survey.side
    name = settings.backbone or DEFAULT_BACKBONE
    return ClassifierConfig(
        preset=settings.preset,
        labels=labels,
        labels_per_image=counts.pop() if len(counts) == 1 else None,
        routing_iters=settings.routing_iters,
        reconstruction=settings.reconstruction and not backbone,
        preprocessing=preprocessing,
        channels=channels,
        centre_ink=ink,
        backbone=name if backbone else None,
        backbone_pin=pin_of(name) if backbone else None,
        backbone_width=backbone.shape[-1] if backbone else None,
    )
