"""Labelled images: IDX files, or one folder a class."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from capsight.datasets.idx import read_idx
from capsight.datasets.splits import SPLITS, held_out, relative_names, split_named, splits_of
from capsight.errors import CapsightError
from capsight.io.discovery import find_photos, is_users_folder

MOST_HELD_OUT = 5000
_IDX_IMAGES = re.compile(r"(.*)images[-._]idx\d[-._]ubyte(\.gz)?", re.IGNORECASE)


@dataclass(frozen=True)
class Examples:
    images: NDArray[np.uint8] | list[Path]  # [N, H, W] or [N, H, W, 3], or N files.
    labels: list[tuple[str, ...]]

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, places: Sequence[int]) -> "Examples":
        labels = [self.labels[place] for place in places]
        if isinstance(self.images, list):
            return Examples([self.images[place] for place in places], labels)
        return Examples(self.images[list(places)], labels)

    def photos(self) -> Sequence[Path | Image.Image]:
        return (
            self.images if isinstance(self.images, list) else [*map(Image.fromarray, self.images)]
        )

    def classes(self) -> list[str]:
        """Numbers come in their numerical order."""
        names = {name for labels in self.labels for name in labels}
        return sorted(names, key=lambda name: (name.zfill(20) if name.isdigit() else name, name))

    def targets(self, classes: list[str]) -> NDArray[np.bool_]:
        """[N, classes]"""
        if unknown := [name for name in self.classes() if name not in classes]:
            raise CapsightError(
                f"These classes are not among the model's training classes: {', '.join(unknown)}. "
                "Give each class training images, under the same name in every split."
            )
        column_of = {name: column for column, name in enumerate(classes)}
        targets = np.zeros((len(self), len(classes)), bool)
        for row, labels in enumerate(self.labels):
            targets[row, [column_of[name] for name in labels]] = True
        return targets


def read_examples(data: Path, hold_out: bool = True) -> dict[str, Examples]:
    """The splits, in the order train, val, test. A missing val is cut from train."""
    if not data.is_dir():
        raise CapsightError(f"{data}: no such folder. Give the folder that holds the data set.")
    splits = _read_idx_files(data) or _read_class_folders(data)
    if not splits:
        raise CapsightError(
            f"{data}: no labelled images found. Give a folder of IDX files, or one that has a "
            "folder of images for each class."
        )
    if hold_out and "train" in splits and "val" not in splits:
        splits["train"], splits["val"] = _cut_validation(splits["train"])
    return {name: splits[name] for name in SPLITS if splits.get(name)}


def choose_split(data: Path, name: str | None) -> Examples:
    """Without a name, the test split where there is one, and else validation."""
    splits = read_examples(data)
    wanted = split_named(name) if name else list(splits)[-1]
    if wanted not in splits:
        raise CapsightError(f"{data} has no {name} split. It has: {', '.join(splits)}.")
    return splits[wanted]


def _cut_validation(examples: Examples) -> tuple[Examples, Examples]:
    """A tenth of each class, so that no class loses all its training images."""
    classes = defaultdict(list)
    for place, labels in enumerate(examples.labels):
        classes[labels].append(place)
    most, chosen = max(1, MOST_HELD_OUT // len(classes)), set()
    for places in classes.values():
        place_of = dict(zip(_names(examples, places), places, strict=True))
        chosen |= {place_of[name] for name in held_out(place_of, most)}
    rest = [place for place in range(len(examples)) if place not in chosen]
    return examples.select(rest), examples.select(sorted(chosen))


def _names(examples: Examples, places: list[int]) -> list[str]:
    """Files go by their names, unless most of those recur, as in a folder a patient."""
    if not isinstance(examples.images, list):
        return list(map(str, places))
    photos = [examples.images[place] for place in places]
    names = [photo.name for photo in photos]
    return names if 2 * len(set(names)) >= len(names) else relative_names(photos)


def _read_idx_files(data: Path) -> dict[str, Examples]:
    files = [file for file in sorted(data.iterdir()) if file.is_file()]
    splits, prefixes = {}, {}
    for file in files:
        if file.name.startswith(".") or not (match := _IDX_IMAGES.fullmatch(file.name)):
            continue
        prefix, split = match[1].lower(), split_named(match[1]) or "train"
        if split not in splits:
            splits[split], prefixes[split] = _read_idx_pair(file, prefix, files), prefix
        elif prefixes[split] != prefix:  # The same prefix is the same file, gzipped.
            raise CapsightError(
                f"{data} has two {split} sets, {prefixes[split]}* and {prefix}*. Keep one a folder."
            )
    return splits


def _read_idx_pair(file: Path, prefix: str, files: list[Path]) -> Examples:
    partner = next((f for f in files if f.name.lower().startswith(f"{prefix}labels")), None)
    if partner is None:
        raise CapsightError(f"{file} has no {prefix}labels-idx1-ubyte beside it. Add that file.")
    images, labels = read_idx(file), read_idx(partner)
    if images.ndim < 3 or images.shape[3:] not in [(), (1,), (3,)] or not images.size:
        raise CapsightError(f"{file} has shape {list(images.shape)}, which is no set of images.")
    if len(images) != len(labels):
        raise CapsightError(
            f"{file} has {len(images)} images, but {partner.name} has {len(labels)} labels. "
            "Use the two files of one data set."
        )
    rows = labels.reshape(len(labels), -1).tolist()
    images = images[..., 0] if images.shape[3:] == (1,) else images
    return Examples(images, [tuple(map(str, sorted(set(row)))) for row in rows])


def _read_class_folders(data: Path) -> dict[str, Examples]:
    # A class may be called "train". A split is told from it by the folders that it holds.
    named = splits_of(
        {folder: [folder.name] for folder in _subfolders(data) if _subfolders(folder)}
    )
    roots = {split: folder for folder, split in named.items() if split}
    splits = {}
    for split, root in (roots or {"train": data}).items():
        found = [(photo, folder) for folder in _subfolders(root) for photo in find_photos([folder])]
        if found:
            labels = [_labels_of(folder.name) for _, folder in found]
            splits[split] = Examples([photo for photo, _ in found], labels)
    return splits


def _subfolders(folder: Path) -> list[Path]:
    own = (p for p in folder.iterdir() if is_users_folder(p.name) and not p.name.startswith("__"))
    return sorted(filter(Path.is_dir, own))


def _labels_of(folder_name: str) -> tuple[str, ...]:
    """`cat+dog` holds images of both. `c++` is one name."""
    names = {name.strip() for name in folder_name.split("+")}
    return tuple(sorted(names)) if all(names) else (folder_name,)
