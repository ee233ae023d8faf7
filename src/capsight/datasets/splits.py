"""The names of splits, and the validation split of data that brings none."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

SPLITS = ("train", "val", "test")
_SPLIT_OF = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing", "t10k"], "test"),
}


def split_named(name: str) -> str | None:
    """The split that a name such as `dev`, `train2017` or `data-test-0001` stands for."""
    name = unicodedata.normalize("NFKC", name)
    found = {_SPLIT_OF.get(word) for word in re.findall(r"t10k|[a-z]+", name.lower())} - {None}
    return found.pop() if len(found) == 1 else None


def held_out(names: Iterable[str], most: int) -> set[str]:
    """A tenth of the names, one at least and never all. The choice depends on the names alone."""
    ranked = sorted(set(names), key=lambda name: hashlib.sha256(ascii(name).encode()).digest())
    return set(ranked[: min(max(1, len(ranked) // 10), most, len(ranked) - 1)])
