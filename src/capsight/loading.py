"""`capsight.load`"""

import os
from typing import Any, overload

from capsight.capsules.model import CapsuleModel
from capsight.captions.loading import load_parts
from capsight.files.model_folder import ModelFolder
from capsight.inference.captioner import Captioner
from capsight.inference.classifier import Classifier


@overload
def load(model: None = None) -> Captioner: ...
@overload
def load(model: str | os.PathLike[str]) -> Any: ...
def load(model: str | os.PathLike[str] | None = None) -> Captioner | Classifier:
    """Opens a model folder, or a Hugging Face repository that holds one, or the built-in one.

    A captioner has `caption`, and a capsule classifier has `predict`.
    """
    folder = ModelFolder.locate_or_built_in(model, "captioner")
    if folder.kind() == "capsules":
        loaded = CapsuleModel.load(folder.path)
        return Classifier(loaded.config, loaded.lengths)
    return Captioner(*load_parts(folder.path))
