"""Finds the photos among files and folders."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

log = logging.getLogger(__name__)

_RAW = "3fr arw cr2 cr3 crw dng erf iiq kdc mrw nef nrw orf pef raf rw2 sr2 srw x3f"
RAW_SUFFIXES = frozenset(f".{name}" for name in _RAW.split())
PHOTO_SUFFIXES = RAW_SUFFIXES | {
    f".{name}" for name in "jpg jpeg jpe jfif png webp avif tif tiff bmp gif heic heif hif".split()
}
# Besides hidden folders: what archivers, file servers and Windows leave among the photos.
_NOT_THE_USERS = frozenset({"__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN"})


def is_photo_name(name: str) -> bool:
    return not name.startswith("._") and name[name.rfind(".") :].lower() in PHOTO_SUFFIXES


def find_photos(paths: Iterable[Path]) -> list[Path]:
    """Files as given, and each folder's photos at any depth, sorted by name. None comes twice."""
    visited: set[Path] = set()
    found = (_walk(path, visited) if os.path.isdir(path) else [path] for path in paths)  # noqa: PTH112
    return list(dict.fromkeys(photo for photos in found for photo in photos))


def _walk(root: Path, visited: set[Path]) -> Iterator[Path]:
    def warn(error: OSError) -> None:
        log.warning("%s: %s; skipped", error.filename, error.strerror)

    for folder, subfolders, names in os.walk(root, onerror=warn, followlinks=True):
        real = Path(folder).resolve()
        if real in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and n not in _NOT_THE_USERS)
        yield from (Path(folder, name) for name in sorted(names) if is_photo_name(name))
