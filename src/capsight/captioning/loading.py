"""`capsight.load`: chooses a runtime for a model, and imports that one alone."""

import os
from typing import Any, Literal, get_args, overload

from capsight.captioning.pipeline import Captioner, Pipeline
from capsight.errors import CapsightError
from capsight.inference.classifier import CapsuleRuntime, Classifier
from capsight.prepared import has_gpu, prepared_pipeline
from capsight.runtime.model_folder import ModelFolder

Model = str | os.PathLike[str]
Speed = Literal["exact", "normal", "fast"]


@overload
def load(model: None = None, *, speed: Speed = "normal") -> Captioner: ...
@overload
def load(model: Model, *, speed: Speed = "normal") -> Any: ...
def load(model: Model | None = None, *, speed: Speed = "normal") -> Captioner | Classifier:
    """Opens a model folder, an export, a Hugging Face repository of one, or the built-in model.

    A captioner has `caption`, and a capsule classifier has `predict`.
    """
    path = None if model is None else ModelFolder.locate(model).path
    if path and ModelFolder(path).kind().endswith("capsules"):
        return Classifier(load_capsules(path))
    return Captioner(load_pipeline(path, speed))


def load_pipeline(model: Model | None, speed: Speed = "normal") -> Pipeline:
    if speed not in get_args(Speed):
        raise CapsightError(f"The speed is one of {', '.join(get_args(Speed))}, not {speed!r}.")
    folder = ModelFolder.locate_or_built_in(model, "captioner")
    kind = folder.kind()
    if kind.endswith("capsules"):
        raise CapsightError(f"{folder.path} is a classifier. Use `capsight capsules` with it.")
    if kind.startswith("onnx-"):
        from capsight.inference.exported import load_exported

        return load_exported(folder)
    # Preparing takes half a minute, which a model of one's own pays only when asked to.
    if (speed == "fast" or (speed == "normal" and model is None)) and not has_gpu():
        return prepared_pipeline(folder, merge_tokens=speed == "fast")
    from capsight.captions.loading import load_model

    loaded = load_model(folder)
    return Pipeline(loaded.backbone(exact=speed == "exact"), loaded.writer())


def load_capsules(model: Model | None) -> CapsuleRuntime:
    folder = ModelFolder.locate_or_built_in(model, "digits")
    if folder.kind() == "onnx-capsules":
        from capsight.inference.exported import ExportedCapsules

        return ExportedCapsules(folder)
    from capsight.capsules.model import CapsuleModel

    return CapsuleModel.load(folder.path)
