"""Photos in, captions out: what `capsight.load` returns for a captioning model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from capsight.errors import CapsightError, PhotoError
from capsight.inference.preprocessing import Pixels, Preprocessing
from capsight.inference.rules import SearchOptions
from capsight.inference.search import Decoding, Hypothesis, different
from capsight.inference.streaming import apply_in_batches, apply_in_threads
from capsight.inference.vocabulary import Vocabulary
from capsight.io.images import Photo, as_photos
from capsight.io.text import first_problem
from capsight.runtime.model_folder import ModelConfig

BATCH = 16
BEAMS_FOR_A_CAPTION = 4
Tagger: TypeAlias = Callable[[NDArray[np.float16]], list[list[str]]]


class CaptionerConfig(ModelConfig):
    preprocessing: Preprocessing
    search: SearchOptions


@dataclass(frozen=True)
class CaptionOptions:
    """What a caller asks for. None leaves the choice to the model."""

    count: int = 1
    max_words: int | None = None
    prefix: str = ""
    keywords: bool | Sequence[str] = False  # True for the model's own list.
    beams: int | None = None
    length_penalty: float | None = None


@dataclass(frozen=True)
class CaptionResult:
    """A caption and its confidence, or an `error` and neither."""

    path: str | None  # None for a PIL image.
    caption: str | None = None
    confidence: float | None = None
    alternatives: list[str] | None = None  # Only with `count` above 1.
    keywords: list[str] | None = None  # Only on request.
    error: str | None = None


@dataclass(frozen=True)
class Description:
    caption: str
    confidence: float
    alternatives: list[str] | None

    @classmethod
    def of(
        cls,
        ranked: Sequence[Hypothesis],
        confidence: float,
        vocabulary: Vocabulary,
        options: SearchOptions,
    ) -> "Description":
        sentences = (vocabulary.sentence(found.tokens, options.prefix) for found in ranked)
        first, *others = different(sentences, options.count)
        return cls(first, round(confidence, 4), others if options.count > 1 else None)


class Encoder(Protocol):
    preprocessing: Preprocessing

    def __call__(self, pixels: Pixels) -> NDArray[np.float16]:
        """[B, H, W, 3] to [B, ...] features."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one photo's features."""

    @property
    def fingerprint(self) -> str:
        """Changes with anything that changes the features."""


class Writer(Protocol):
    @property
    def config(self) -> CaptionerConfig: ...

    @property
    def vocabulary(self) -> Vocabulary: ...

    def decoding(self, features: NDArray[np.float16]) -> Decoding:
        """The decoder's own probabilities, for a row a photo."""

    def describe(self, features: NDArray[np.float16], options: SearchOptions) -> list[Description]:
        """One description for each photo's features."""

    def tagger(self, words: Sequence[str] | None) -> Tagger:
        """Finds keywords among `words`, or else among the model's own."""


@dataclass(frozen=True)
class Pipeline:
    encoder: Encoder
    writer: Writer
    # With threads, each takes a whole photo at a time. Without, photos go through in batches.
    threads: int | None = None

    def options(self, **changes: object) -> SearchOptions:
        """The model's defaults, with the changes that are not None."""
        given = {name: value for name, value in changes.items() if value is not None}
        try:
            options = SearchOptions.model_validate(self.writer.config.search.model_dump() | given)
        except ValidationError as error:
            raise CapsightError(first_problem(error)) from error
        if options.max_words and options.max_words <= len(options.prefix.split()):
            raise CapsightError(f"The prefix leaves none of {options.max_words} words. Allow more.")
        least = BEAMS_FOR_A_CAPTION * options.count if options.count > 1 else 1
        return options.model_copy(update={"beams": max(options.beams, least)})

    def run(self, photos: Iterable[Photo], asked: CaptionOptions) -> Iterator[CaptionResult]:
        """Wrong options are refused at once, before any photo is read."""
        search = self.options(**{k: v for k, v in asdict(asked).items() if k != "keywords"})
        words = None if isinstance(asked.keywords, bool) else list(asked.keywords)
        return self.stream(photos, search, self.writer.tagger(words) if asked.keywords else None)

    def stream(
        self, photos: Iterable[Photo], options: SearchOptions, tagger: Tagger | None = None
    ) -> Iterator[CaptionResult]:
        def describe(pixels: Pixels) -> Iterable[tuple[Description, list[str] | None]]:
            features = self.encoder(pixels)
            words: Sequence[list[str] | None] = tagger(features) if tagger else [None] * len(pixels)
            return zip(self.writer.describe(features, options), words, strict=True)

        apply = apply_in_threads if self.threads else apply_in_batches
        read = self.encoder.preprocessing.pixels
        for path, found in apply(photos, read, describe, self.threads or BATCH):
            if isinstance(found, PhotoError):
                yield CaptionResult(path, error=str(found))
            else:
                text, words = found
                yield CaptionResult(path, text.caption, text.confidence, text.alternatives, words)


class Captioner:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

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
    ) -> list[CaptionResult]:
        """A result for each path or PIL image, in order.

        `keywords` is True for the model's own list, or a list of yours to choose from.
        """
        options = CaptionOptions(count, max_words, prefix, keywords, beams, length_penalty)
        return list(self._pipeline.run(as_photos(photos), options))
