"""Images in, labels out: what `capsight.load` returns for a capsule model."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from capsight.errors import PhotoError
from capsight.files.images import Photo, as_photos, open_photo
from capsight.files.model_folder import ModelConfig
from capsight.inference.ink import WORKING_SIZE, centre_ink
from capsight.inference.preprocessing import Pixels, Preprocessing, apply_in_batches

BATCH = 128
PRESENT_ABOVE = 0.5


class ClassifierConfig(ModelConfig):
    kind: Literal["capsules"] = "capsules"
    preset: Literal["paper", "compact", "pretrained"]
    labels: list[str] = Field(min_length=2)
    labels_per_image: int | None = Field(ge=1)  # None: any number.
    routing_iters: int = Field(ge=1)
    reconstruction: bool
    preprocessing: Preprocessing
    channels: Literal[1, 3]
    centre_ink: bool = False
    backbone: str | None = None
    backbone_width: int | None = None

    def pixels(self, photo: Photo) -> Pixels:
        """[size, size, channels]"""
        if self.centre_ink:
            grey = open_photo(photo, at_least=WORKING_SIZE).convert("L")
            return centre_ink(grey, self.preprocessing.size)[..., None]
        return in_channels(self.preprocessing.pixels(photo), self.channels)

    def decide(self, lengths: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Which classes are present, [B, J], from their capsules' lengths."""
        if self.labels_per_image is None:
            return lengths > PRESENT_ABOVE
        return (-lengths).argsort(1).argsort(1) < self.labels_per_image


def in_channels(rgb: Pixels, channels: int) -> Pixels:
    return rgb if channels == 3 else np.asarray(Image.fromarray(rgb).convert("L"))[..., None]


@dataclass(frozen=True)
class Prediction:
    """The longest capsule's label and length, or an `error` and neither."""

    path: str | None  # None for a PIL image.
    label: str | None = None
    confidence: float | None = None
    labels: list[str] | None = None  # All that are present. Multi-label models only.
    error: str | None = None


class Classifier:
    def __init__(
        self, config: ClassifierConfig, lengths: Callable[[Pixels], NDArray[np.float32]]
    ) -> None:
        self._config, self._lengths = config, lengths

    def predict(self, photos: Photo | Iterable[Photo]) -> list[Prediction]:
        """A result for each path or PIL image, in order."""
        return list(prediction_stream(as_photos(photos), self._config, self._lengths))


def prediction_stream(
    photos: Iterable[Photo],
    config: ClassifierConfig,
    lengths_of: Callable[[Pixels], NDArray[np.float32]],
) -> Iterator[Prediction]:
    for path, lengths in apply_in_batches(photos, config.pixels, lengths_of, BATCH):
        if isinstance(lengths, PhotoError):
            yield Prediction(path, error=str(lengths))
            continue
        order, [present] = np.argsort(-lengths), config.decide(lengths[None])
        labels = [config.labels[index] for index in order if present[index]]
        several = labels if config.labels_per_image != 1 else None
        yield Prediction(path, config.labels[order[0]], float(lengths[order[0]]), several)
