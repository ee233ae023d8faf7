"""Opens a captioning model of any kind."""

from capsight.captions.classic import runtime as classic
from capsight.errors import CapsightError
from capsight.files.model_folder import ModelFolder
from capsight.inference.captioner import Writer
from capsight.vision.backbone import Backbone

LOADERS = {"classic": classic.load}


def locate(model: str | None) -> ModelFolder:
    if model is None:
        raise CapsightError("Give a model folder as --model. `capsight train` makes one.")
    return ModelFolder.locate(model)


def load_parts(folder: ModelFolder) -> tuple[Backbone, Writer]:
    kind = folder.kind()
    if kind not in LOADERS:
        raise CapsightError(f"{folder.path} holds a model of kind {kind!r}, which cannot caption.")
    return LOADERS[kind](folder)
