"""What the training captions say about how to search."""

from collections.abc import Sequence

from capsight.captions.transformer.rows import MOST_TOKENS
from capsight.inference.vocabulary import MINOR_WORDS, STOPS, words_of

SURVEYED = 2000


def is_english(texts: Sequence[str]) -> bool:
    """English captions are about two fifths minor words, and use many different ones."""
    words = [word for text in _sample(texts) for word in words_of(text)]
    telling = MINOR_WORDS - {"a", "an", "in", "on", "as", "is", "to", "of", "over"}
    minor, surely = (sum(word in some for word in words) for some in (MINOR_WORDS, telling))
    return minor > 0.25 * len(words) or surely > 0.03 * len(words)


def are_sentences(texts: Sequence[str]) -> bool:
    """Whether nearly every caption is one short sentence."""
    sample = _sample(texts)
    several = [
        len(words_of(text)) > 40 or any(f"{stop} " in text.strip() for stop in STOPS)
        for text in sample
    ]
    return sum(several) < 0.1 * len(sample)


def longest(tokens: Sequence[Sequence[list[int]]]) -> int:
    return min(MOST_TOKENS, max(len(caption) for photo in tokens for caption in photo))


def _sample(texts: Sequence[str]) -> Sequence[str]:
    return texts[:: 1 + len(texts) // SURVEYED]
