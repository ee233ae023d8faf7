"""Opens a captioning model of any kind in torch."""

from capsight.captions.best.runtime import BestModel
from capsight.captions.classic.runtime import Classic
from capsight.captions.text.runtime import TextModel
from capsight.errors import CapsightError
from capsight.runtime.model_folder import ModelFolder


def load_model(folder: ModelFolder) -> Classic | TextModel | BestModel:
    match kind := folder.kind():
        case "classic":
            return Classic.load(folder)
        case "text":
            return TextModel.load(folder)
        case "best":
            return BestModel.load(folder)
    folder.refuse_export()
    raise CapsightError(f"{folder.path} holds a model of kind {kind!r}, which cannot caption.")
