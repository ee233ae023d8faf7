"""Finds the photo that a caption file names."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from capsight.datasets.entries import Entry, Request
from capsight.io.discovery import find_files, is_photo_name


class PhotoFinder:
    """Looks where the caption file points, and else for the one photo of that name in the data."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._found: dict[tuple[Path, str], Path | None] = {}

    def find(self, entry: Entry) -> Path | None:
        key = entry.folder, entry.photo
        if key not in self._found:
            self._found[key] = self._search(entry)
        return self._found[key]

    def _search(self, entry: Entry) -> Path | None:
        name = entry.photo.replace("\\", "/")
        # A path, unlike a bare name, may have been written from the current folder.
        for folder in filter(
            None, [self._request.images, entry.folder, Path() if "/" in name else None]
        ):
            if os.path.isfile(folder / name):  # noqa: PTH113 - `is_file` raises on a long name.
                return folder / name
        *parents, last = _folded(name).split("/")
        matches = self._by_name.get(last if is_photo_name(last) else last.lstrip("0"), [])
        for hint in (*parents[-1:], entry.split):
            matches = [m for m in matches if _folded(m.parent.name) == hint] or matches
        if len(matches) == 1:
            return matches[0]
        cause = "several photos have this name" if matches else "photo is missing"
        self._request.skipped[cause].append(entry.photo)
        return None

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """Also by the name with no extension or leading zeros, as a spreadsheet leaves an id."""
        photos = defaultdict(list)
        files = find_files(self._request.images or self._request.root)
        for path in (file for file in files if is_photo_name(file.name)):
            photos[_folded(path.name)].append(path)
            photos[_folded(path.stem).lstrip("0")].append(path)
        return photos


def _folded(name: str) -> str:
    """macOS stores an accent apart from its letter, and a spreadsheet joins them."""
    return unicodedata.normalize("NFKC", name).lower()
