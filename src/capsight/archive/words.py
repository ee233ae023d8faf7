"""What is written about one photo, and by whom."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Review(StrEnum):
    """What a person did to a caption in `capsight review`. The values are stored."""

    EDITED = "edited"  # Along with many others, and so perhaps unread.
    CHECKED = "checked"


@dataclass(frozen=True)
class Words:
    caption: str
    keywords: tuple[str, ...] | None = None  # None if none were looked for.
    review: Review | None = None


class Replacing(Enum):
    """Which of Capsight's earlier words give way."""

    NOTHING = auto()
    MODELS = auto()
    MODELS_AND_CORRECTIONS = auto()  # The new words are a person's corrections themselves.
    ALL = auto()  # Reviewed words too, which give way to nothing but another review.
