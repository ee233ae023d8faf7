"""Opens a captioning model of any kind."""

import os

from capsight.captions.classic import runtime as classic
from capsight.captions.transformer import runtime as transformer
from capsight.errors import CapsightError
from capsight.files.model_folder import ModelFolder
from capsight.inference.captioner import Writer
from capsight.vision.backbone import Backbone


def load_parts(model: str | os.PathLike[str] | None) -> tuple[Backbone, Writer]:
    folder = ModelFolder.locate_or_built_in(model, "captioner")
    match kind := folder.kind():
        case "classic":
            return classic.load(folder)
        case "transformer":
            return transformer.load(folder)
    raise CapsightError(f"{folder.path} holds a model of kind {kind!r}, which cannot caption.")
