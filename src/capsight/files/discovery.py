"""Finds the photos among files and folders."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif"}
)


def is_photo_name(name: str) -> bool:
    return not name.startswith(".") and Path(name).suffix.lower() in PHOTO_SUFFIXES


def find_photos(paths: Iterable[Path]) -> list[Path]:
    """Files as given, and each folder's photos at any depth, sorted by name. None comes twice."""
    visited: set[Path] = set()
    found = (_walk(path, visited) if path.is_dir() else [path] for path in paths)
    return list(dict.fromkeys(photo for photos in found for photo in photos))


def _walk(root: Path, visited: set[Path]) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if is_photo_name(name))
