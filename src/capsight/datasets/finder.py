"""Finds the photo that a caption file names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from capsight.datasets.entries import Entry, Request
from capsight.io.discovery import find_files, is_photo_name
from capsight.io.origins import folder_of, shortened

MISSING, AMBIGUOUS = "photo is missing", "several photos have this name"


class PhotoFinder:
    """Looks where the caption file points, and else for the one photo of that name in the data."""

    def __init__(self, request: Request, entries: Iterable[Entry]) -> None:
        self._request = request
        self._names: dict[Path, set[str]] = defaultdict(set)  # By their caption file's folder.
        for entry in entries:
            self._names[entry.folder].add(_path_of(entry))
        self._homes: dict[Path, Path] = {}
        self._found: dict[tuple[Path, str], Path | None] = {}

    def find(self, entry: Entry) -> Path | None:
        key = entry.folder, entry.photo
        if key not in self._found:
            self._found[key] = self._search(entry)
        return self._found[key]

    def _search(self, entry: Entry) -> Path | None:
        name = _path_of(entry)
        if photo := self._pointed_at(entry.folder, name):
            return photo
        if not self._request.images and self._home(entry.folder) != entry.folder:
            self._request.skipped[MISSING].append(entry.photo)  # They lie elsewhere.
            return None
        *parents, last = _folded(name).split("/")
        matches = self._by_name.get(last if is_photo_name(last) else last.lstrip("0"), [])
        for hint in (*parents[-1:], entry.split):
            matches = [m for m in matches if _folded(m.parent.name) == hint] or matches
        if parents:  # The photo of `b/1.jpg` does not stand in for a missing `a/1.jpg`.
            matches = [
                m for m in matches if _folded(m.parent.name) == parents[-1] or not self._is_named(m)
            ]
        if len(matches) == 1:
            return matches[0]
        cause = AMBIGUOUS if matches else MISSING
        self._request.skipped[cause].append(entry.photo)
        return None

    def _pointed_at(self, folder: Path, name: str) -> Path | None:
        # Unlike `Path.is_file`, `isfile` takes a name of any length.
        if (images := self._request.images) and os.path.isfile(images / name):  # noqa: PTH113
            return images / name
        photo = self._home(folder) / name
        return photo if os.path.isfile(photo) else None  # noqa: PTH113

    def _home(self, folder: Path) -> Path:
        """The one folder from which all the names of a caption file count."""
        if folder not in self._homes:
            table = folder / self._request.path.name
            home = folder_of(table, self._names[folder], only_reading=True)
            self._homes[folder] = folder if home == folder.resolve() else shortened(home)
        return self._homes[folder]

    def _is_named(self, photo: Path) -> bool:
        return photo.resolve() in self._named

    @cached_property
    def _named(self) -> set[Path]:
        paths = ((f, name) for f, names in self._names.items() for name in names if "/" in name)
        return {photo.resolve() for path in paths if (photo := self._pointed_at(*path))}

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """Also by the name with no extension or leading zeros, as a spreadsheet leaves an id."""
        photos = defaultdict(list)
        files = find_files(self._request.images or self._request.root)
        for path in (file for file in files if is_photo_name(file.name)):
            photos[_folded(path.name)].append(path)
            photos[_folded(path.stem).lstrip("0")].append(path)
        return photos


def _path_of(entry: Entry) -> str:
    return entry.photo.replace("\\", "/")


def _folded(name: str) -> str:
    """macOS stores an accent apart from its letter, and a spreadsheet joins them."""
    return unicodedata.normalize("NFKC", name).lower()
