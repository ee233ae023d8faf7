"""What the checks need of a model that writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from PIL.Image import Image

from capsight.errors import PhotoError

# The new text, a token at a time, each with its probability. A writer that tells none gives 1.
Draft: TypeAlias = list[tuple[str, float]]
OPENING = "A photo of"  # Without this lead, a small model often writes a headline or a fact.
TEMPERATURE = 0.7  # Of the drafts after the first.


@dataclass(frozen=True)
class Request:
    image: Any  # From `Writer.see`.
    prompt: str
    lead: str = ""  # The answer's first words, which the draft continues.
    seed: int = 0  # 0 takes the likeliest tokens, and any other samples.


@dataclass(frozen=True)
class Ask:
    """A request, as the steps of one image make it."""

    prompt: str
    lead: str = ""
    seed: int = 0
    sentences: int = 1


class Writer(Protocol):
    @property
    def translates(self) -> bool:
        """Whether it may be asked for another language."""

    def see(self, image: Image) -> Any:
        """Whatever the requests about one image can share."""

    def write(
        self, requests: Sequence[Request], sentences: int, most_tokens: int
    ) -> Sequence[Draft | PhotoError]:
        """Each draft may stop after so many sentences."""

    def score(self, image: Image, prompt: str, answer: str) -> Draft:
        """The answer's tokens, with the probabilities that the model gives them."""


def text_of(draft: Draft) -> str:
    return "".join(piece for piece, _ in draft)
