"""`capsight train`: from a data set and the user's flags to a model folder."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import torch

from capsight.captions.classic import recipe as classic
from capsight.captions.datasets import Request, read_dataset
from capsight.training.loop import train
from capsight.training.run import Run, Settings

log = logging.getLogger(__name__)


class CaptionSettings(Settings):
    preset: Literal["classic"] = "classic"
    backbone: str | None = None


def train_captioner(request: Request, out: Path, resume: bool, flags: Mapping[str, object]) -> None:
    run = Run(out, resume, CaptionSettings, flags)
    dataset = read_dataset(request)
    request.skipped.warn()
    torch.manual_seed(run.settings.seed)
    train(*classic.prepare(dataset, run.settings.backbone), run)
