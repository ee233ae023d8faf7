"""`capsight.load`: chooses a runtime for a model, and imports that one alone."""

import os
import pkgutil
import shutil
from typing import TYPE_CHECKING, Any, Literal, get_args, overload

from capsight.capsules.classifier import Classifier, load_capsules
from capsight.captioning.pipeline import Captioner, Pipeline
from capsight.errors import CapsightError
from capsight.runtime.model_folder import QUICK, ModelFolder

if TYPE_CHECKING:
    from capsight.captioning.models.base import TorchModel

Model = str | os.PathLike[str]
Speed = Literal["exact", "normal", "fast"]

# Each takes a folder of its kind, and returns a model with `captioner(exact)`.
LOADERS = {
    "best": "capsight.captioning.models.best:BestModel.load",
    "classic": "capsight.captioning.models.classic:ClassicModel.load",
    "text": "capsight.captioning.models.text:TextModel.load",
    "onnx-direct": "capsight.captioning.exported:load_supervised",
    "onnx-grounded": "capsight.captioning.exported:load_zero_shot",
}


@overload
def load(model: None = None, *, speed: Speed = "normal") -> Pipeline: ...
@overload
def load(model: Model, *, speed: Speed = "normal") -> Any: ...
def load(model: Model | None = None, *, speed: Speed = "normal") -> Pipeline | Classifier:
    """Opens a model folder, an export, a Hugging Face repository of one, or the built-in model.

    A captioner has `caption`, and a capsule classifier has `predict`.
    """
    if model is not None and (folder := ModelFolder.locate(model)).is_classifier():
        return Classifier(load_capsules(folder.path))
    return load_pipeline(model, speed)


def load_pipeline(model: Model | None, speed: Speed = "normal") -> Pipeline:
    if speed not in get_args(Speed):
        raise CapsightError(f"The speed is one of {', '.join(get_args(Speed))}, not {speed!r}.")
    return Pipeline(_captioner(ModelFolder.locate(model or QUICK), speed))


def load_torch_model(folder: ModelFolder) -> "TorchModel":
    folder.refuse_export()
    return _load(folder)


def _captioner(folder: ModelFolder, speed: Speed) -> Captioner:
    # An int8 export takes time to make, which a model of one's own pays only when asked to.
    int8 = speed == "fast" or (speed == "normal" and folder.path == QUICK)
    if int8 and not (folder.is_export() or folder.is_classifier() or has_gpu()):
        from capsight.captioning.cached_export import cached_export

        return cached_export(folder, _load, merge_tokens=speed == "fast")
    return _load(folder).captioner(exact=speed == "exact")


def _load(folder: ModelFolder) -> Any:
    if folder.is_classifier():
        raise CapsightError(f"{folder.path} is a classifier. Use `capsight capsules` with it.")
    if (kind := folder.kind()) not in LOADERS:
        raise CapsightError(f"{folder.path} holds a model of kind {kind!r}, which cannot caption.")
    return pkgutil.resolve_name(LOADERS[kind])(folder)


def has_gpu() -> bool:
    """Asks torch only where there is reason to, since importing it takes seconds."""
    asked = os.environ.get("CAPSIGHT_DEVICE", "").lower()
    if asked == "cpu" or not (asked or shutil.which("nvidia-smi")):
        return False
    from capsight.runtime.devices import default_device

    return default_device().type != "cpu"
