"""Photos in, captions out: what `capsight.load` returns for a captioning model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from capsight.errors import CapsightError, PhotoError
from capsight.files.images import Photo, as_photos
from capsight.files.text import first_problem
from capsight.inference.preprocessing import Pixels, Preprocessing, apply_in_batches
from capsight.inference.search import SearchOptions

BATCH = 16


@dataclass(frozen=True)
class CaptionResult:
    """A caption and its confidence, or an `error` and neither."""

    path: str | None  # None for a PIL image.
    caption: str | None = None
    confidence: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Description:
    caption: str
    confidence: float


class Encoder(Protocol):
    preprocessing: Preprocessing

    def __call__(self, pixels: Pixels) -> NDArray[np.float16]:
        """[B, H, W, 3] to [B, ...] features."""


class Writer(Protocol):
    options: SearchOptions  # The model's own defaults.

    def describe(self, features: NDArray[np.float16], options: SearchOptions) -> list[Description]:
        """One description for each photo's features."""


def search_options(writer: Writer, **changes: object) -> SearchOptions:
    """The writer's defaults, with the changes that are not None."""
    given = {name: value for name, value in changes.items() if value is not None}
    try:
        return SearchOptions.model_validate(writer.options.model_dump() | given)
    except ValidationError as error:
        raise CapsightError(first_problem(error)) from error


class Captioner:
    def __init__(self, encoder: Encoder, writer: Writer) -> None:
        self._encoder, self._writer = encoder, writer

    def caption(
        self,
        photos: Photo | Iterable[Photo],
        *,
        beams: int | None = None,
        length_penalty: float | None = None,
    ) -> list[CaptionResult]:
        """A result for each path or PIL image, in order. Options default to the model's own."""
        options = search_options(self._writer, beams=beams, length_penalty=length_penalty)
        return list(caption_stream(as_photos(photos), self._encoder, self._writer, options))


def caption_stream(
    photos: Iterable[Photo], encoder: Encoder, writer: Writer, options: SearchOptions
) -> Iterator[CaptionResult]:
    def describe(pixels: Pixels) -> list[Description]:
        return writer.describe(encoder(pixels), options)

    for path, found in apply_in_batches(photos, encoder.preprocessing.pixels, describe, BATCH):
        if isinstance(found, PhotoError):
            yield CaptionResult(path, error=str(found))
        else:
            yield CaptionResult(path, found.caption, found.confidence)
