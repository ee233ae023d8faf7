"""Whole words and their ids."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from capsight.metrics.tokenizer import BRACKETS, tokenize

SPECIAL_WORDS = ("<start>", "<end>", "<unk>")
START, END, UNKNOWN = range(3)
_SPACE_BEFORE_CLITIC = re.compile(r" (?=[.,;:!?]|n't\b|'(?:s|m|d|re|ve|ll)\b)")


def words_of(caption: str) -> list[str]:
    return [word for word in tokenize(caption) if word not in BRACKETS.values()]


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        """`words` are in the order of their ids, and begin with the special ones."""
        self.words = list(words)
        self.ids = {word: index for index, word in enumerate(words)}
        # [V] whether a caption may begin with the word.
        self.openers = np.array([word[:1].isalnum() for word in words])

    @classmethod
    def from_captions(cls, captions: Iterable[str], min_count: int) -> "Vocabulary":
        counts = Counter(word for caption in captions for word in words_of(caption))
        return cls([*SPECIAL_WORDS, *(word for word, n in counts.most_common() if n >= min_count)])

    @classmethod
    def from_json(cls, text: str) -> "Vocabulary":
        return cls(json.loads(text))

    def to_json(self) -> str:
        return json.dumps(self.words, ensure_ascii=False, indent=0) + "\n"

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, caption: str) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in words_of(caption)]

    def sentence(self, ids: Iterable[int]) -> str:
        """The words with a capital and a full stop."""
        text = _SPACE_BEFORE_CLITIC.sub("", " ".join(self.words[index] for index in ids))
        text = text.rstrip(",;:")
        return text[:1].upper() + text[1:] + ("" if text.endswith((".", "!", "?")) else ".")
