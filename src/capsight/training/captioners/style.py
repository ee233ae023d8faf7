"""What the training captions say about how to start and how to search."""

from collections.abc import Collection, Sequence

from capsight.captioning.vocabulary import STOPS, words_of
from capsight.training.captioners.rows import MOST_TOKENS

SURVEYED = 2000


def are_made_of(texts: Sequence[str], known: Collection[str]) -> bool:
    """Whether most of the words are known ones. That tells the captions' language."""
    words = [word for text in _sample(texts) for word in words_of(text)]
    return sum(word in known for word in words) > len(words) / 2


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
