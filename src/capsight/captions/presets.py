"""`capsight train`: from a data set and the user's flags to a model folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import torch

from capsight.captions.classic import recipe as classic
from capsight.captions.datasets import Request, read_dataset
from capsight.captions.transformer import text_recipe
from capsight.errors import CapsightError
from capsight.training.loop import train
from capsight.training.run import Run, Settings


class CaptionSettings(Settings):
    preset: Literal["classic", "text"] = "classic"
    backbone: str | None = None


def train_captioner(request: Request, out: Path, resume: bool, flags: Mapping[str, object]) -> None:
    if flags.get("preset") is None and text_recipe.is_plain_text(request):
        flags = {**flags, "preset": "text"}
    run = Run(out, resume, CaptionSettings, flags)
    torch.manual_seed(run.settings.seed)
    if run.settings.preset == "text":
        if run.settings.backbone:
            raise CapsightError("Preset text works with SigLIP alone. Leave out --backbone.")
        train(*text_recipe.prepare(request), run)
        return
    dataset = read_dataset(request)
    request.skipped.warn()
    train(*classic.prepare(dataset, run.settings.backbone), run)
