"""What is written about one photo, and by whom."""

from dataclasses import dataclass
from enum import Enum, auto


@dataclass(frozen=True)
class Words:
    caption: str
    keywords: tuple[str, ...] | None = None  # None if none were looked for.


class Replacing(Enum):
    """Which of Capsight's earlier words give way."""

    NOTHING = auto()
    MODELS = auto()
    MODELS_AND_CORRECTIONS = auto()  # The new words are a person's corrections themselves.
