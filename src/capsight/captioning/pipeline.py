"""The one way from photos to results, and all that it knows of a captioner."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from capsight.errors import CapsightError, PhotoError
from capsight.io.images import Photo, as_photos, open_photo
from capsight.io.streaming import in_batches, in_threads, path_of
from capsight.io.text import require_utf8

BATCH = 8
Style: TypeAlias = Literal["alt", "detailed", "tags"]


@dataclass(frozen=True)
class CaptionOptions:
    """What a caller asks for. None leaves the choice to the model."""

    count: int = 1
    max_words: int | None = None
    prefix: str = ""
    keywords: bool | Sequence[str] = False  # True for the model's own list.
    beams: int | None = None
    length_penalty: float | None = None
    style: Style = "alt"
    context: str = ""  # What the user knows of the images.
    prompt: str | None = None
    language: str | None = None

    def __post_init__(self) -> None:
        if self.style not in (styles := get_args(Style)):
            raise CapsightError(f"The style is one of {', '.join(styles)}, not {self.style!r}.")
        words = () if isinstance(self.keywords, bool) else self.keywords or ()
        for text in filter(None, [self.prefix, self.context, self.prompt, self.language, *words]):
            require_utf8(text)

    @property
    def translated(self) -> bool:
        return not re.fullmatch(r"|en([-_].*)?|english", (self.language or "").lower())


@dataclass(frozen=True)
class Description:
    """What a captioner says of one image."""

    caption: str
    confidence: float
    alternatives: list[str] | None = None
    keywords: list[str] | None = None
    embedding: NDArray[np.floating[Any]] | None = None  # [D] the backbone's, of the whole image
    text: str | None = None
    doubts: list[str] | None = None
    backbone: str | None = None  # The name of a checked captioner's, which search shares.


@dataclass(frozen=True)
class CaptionResult:
    """A caption and its confidence, or an `error` and neither."""

    path: str | None  # None for a PIL image.
    caption: str | None = None
    confidence: float | None = None
    alternatives: list[str] | None = None  # Only with `count` above 1.
    keywords: list[str] | None = None  # Only on request.
    error: str | None = None
    text: str | None = None  # What was read in the image, a line of it a line.
    doubts: list[str] | None = None  # The caption's least certain words.

    @classmethod
    def of(cls, photo: Photo, said: Description | PhotoError) -> "CaptionResult":
        if isinstance(said, PhotoError):
            return cls(path_of(photo), error=str(said))
        words = said.caption, said.confidence, said.alternatives, said.keywords
        return cls(path_of(photo), *words, text=said.text, doubts=said.doubts)


# A result for each image, in order. An error in place of one fails that image alone.
Describer: TypeAlias = Callable[[Sequence[Image]], Sequence[Description | PhotoError]]


class Captioner(Protocol):
    """Anything that turns decoded images into descriptions. Its images have been through `fit`."""

    @property
    def least_size(self) -> int:
        """A photo may be decoded at a reduced size, down to so many pixels on each side."""

    @property
    def threads(self) -> int | None:
        """So many threads describe one image each, at once. With None, images come in batches."""

    def fit(self, image: Image) -> Image:
        """An upright RGB image, cut down to what is needed, so that a batch takes little memory."""

    def describer(self, options: CaptionOptions) -> Describer:
        """Raises `CapsightError` for options that it cannot serve."""

    def word_scores(
        self, images: Sequence[Image], caption: str
    ) -> tuple[list[str], NDArray[np.float32]]:
        """The caption's words, and their [images, words] log probabilities."""


@dataclass(frozen=True)
class Pipeline:
    """What `capsight.load` returns for a captioner."""

    captioner: Captioner

    def caption(
        self,
        photos: Photo | Iterable[Photo],
        *,
        count: int = 1,
        max_words: int | None = None,
        prefix: str = "",
        keywords: bool | Sequence[str] = False,
        beams: int | None = None,
        length_penalty: float | None = None,
        style: Style = "alt",
        context: str = "",
        prompt: str | None = None,
        language: str | None = None,
    ) -> list[CaptionResult]:
        """A result for each path or PIL image, in order.

        `keywords` is True for the model's own list, or a word or list of yours to choose from.
        """
        words = [keywords] if keywords and isinstance(keywords, str) else keywords
        search = count, max_words, prefix, words, beams, length_penalty
        options = CaptionOptions(*search, style, context, prompt, language)
        return list(self.run(as_photos(photos), options))

    def run(self, photos: Iterable[Photo], options: CaptionOptions) -> Iterator[CaptionResult]:
        return (CaptionResult.of(*pair) for pair in self.describe(photos, options))

    def describe(
        self, photos: Iterable[Photo], options: CaptionOptions
    ) -> Iterator[tuple[Photo, Description | PhotoError]]:
        """Wrong options are refused at once. The photos are read as their results are taken."""
        describer, threads = self.captioner.describer(options), self.captioner.threads
        if not threads:
            return in_batches(photos, self.read, describer, BATCH)
        return in_threads(lambda p: describer([self.read(p)])[0], photos, threads, 4 * threads)

    def read(self, photo: Photo) -> Image:
        return self.captioner.fit(open_photo(photo, self.captioner.least_size))
