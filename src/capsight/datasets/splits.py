"""The names of splits, and the validation split of data that brings none."""

import hashlib
import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
_SPLIT_OF = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing", "t10k"], "test"),
}
_GENERIC_WORDS = frozenset(
    "annotations caption captions data dataset image images img imgs labels metadata part photos "
    "pictures set shard split v".split()
)
# The numbers in a shard's name, and the hash that the Hugging Face hub adds.
_SHARD_MARKS = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?|\d+")
_KOHYA = re.compile(r"\d+_")  # kohya's folders: the number of repeats, then the subject.


def split_named(name: str) -> str | None:
    """The split that a name such as `dev`, `train2017` or `data-test-0001` stands for."""
    found = {_SPLIT_OF.get(word) for word in _words(name)} - {None}
    return found.pop() if len(found) == 1 else None


def without_shard_marks(name: str) -> str:
    return _SHARD_MARKS.sub("", name)


def splits_of_files(files: Sequence[Path], root: Path) -> dict[Path, str | None]:
    """The split of each caption file, by its name or else by its folders."""
    return splits_of({file: (file.stem, *file.parent.relative_to(root).parts) for file in files})


def splits_of(names: Mapping[Path, Sequence[str]]) -> dict[Path, str | None]:
    """The split of each part of a data set, by the first of its names that has a split's word."""
    name_of = {
        part: next(filter(split_named, own), own[0] if own else "") for part, own in names.items()
    }
    splits = {name: split_named(name) for name in name_of.values()}
    for name in _mere_subjects(splits):
        if (split := splits.pop(name)) != "train":
            log.warning("%r is read as training data. For a split, call it %s.", name, split)
    return {part: splits.get(name) for part, name in name_of.items()}


def _mere_subjects(splits: Mapping[str, str | None]) -> list[str]:
    """The names, such as `test tube`, whose split the other names do not bear out."""
    all_are_splits = all(splits.values())
    if all_are_splits and "train" in splits.values() and not any(map(_KOHYA.match, splits)):
        return []
    by_subject = defaultdict(set)
    for name, split in splits.items():
        by_subject[_subject(name)].add(split)
    labelled = {split for name, split in splits.items() if split and not _is_phrase(name)}

    def is_borne_out(name: str) -> bool:
        if len(by_subject[_subject(name)]) > 1:  # As `shoes val` is by `shoes train`.
            return True
        return not _is_phrase(name) and (not _subject(name) or all_are_splits or len(labelled) > 1)

    return [name for name, split in splits.items() if split and not is_borne_out(name)]


def _words(name: str) -> list[str]:
    return re.findall(r"t10k|[a-z]+", unicodedata.normalize("NFKC", name).lower())


def _subject(name: str) -> tuple[str, ...]:
    words = _words(without_shard_marks(name))
    return tuple(word for word in words if word not in _SPLIT_OF and word not in _GENERIC_WORDS)


def _is_phrase(name: str) -> bool:
    return bool(_KOHYA.match(name) or (" " in name and _subject(name)))


def held_out(names: Iterable[str], most: int) -> set[str]:
    """A tenth of the names, one at least and never all. The choice depends on the names alone."""
    ranked = sorted(set(names), key=lambda name: hashlib.sha256(ascii(name).encode()).digest())
    return set(ranked[: min(max(1, len(ranked) // 10), most, len(ranked) - 1)])


def held_out_photos(groups: Mapping[Path, str | None], most: int) -> set[Path]:
    """About a tenth of the photos, given with their groups. A group stays together.

    Photos go by their file names, so that moving them changes nothing. Where names recur too often
    for a fair sample, as `front.jpg` does in a folder a product, they go by their paths.
    """
    keys = {photo: group or photo.name for photo, group in groups.items()}
    chosen = held_out(keys.values(), most)
    sample = Counter(key for key in keys.values() if key in chosen)
    loose = [photo for photo, group in groups.items() if not group]
    if len({photo.name for photo in loose}) < len(loose) and not _is_fair(sample, len(keys), most):
        keys |= zip(loose, relative_names(loose), strict=True)
        chosen = held_out(keys.values(), most)
    return {photo for photo, key in keys.items() if key in chosen}


def relative_names(photos: Sequence[Path]) -> list[str]:
    """Each path from the folder that holds them all, which is the same wherever the data lies."""
    top = os.path.commonpath([photo.absolute() for photo in photos])
    return [photo.absolute().relative_to(top).as_posix() for photo in photos]


def _is_fair(sample: Counter[str], photos: int, most: int) -> bool:
    """Near a tenth of the photos, and not mostly of one name."""
    size, tenth = sample.total(), photos / 10
    is_near = min(tenth, most) / 2 <= size <= tenth * 1.5 + 2
    return is_near and max(sample.values()) <= max(5, size / 2)
