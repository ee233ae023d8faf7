"""The folders under review, as they lie on the disk at one moment."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from capsight.archive.xmp.destination import sidecar_names
from capsight.datasets.sidecars import EXTENSIONS
from capsight.errors import CapsightError
from capsight.io.discovery import find_photos, is_photo_name

log = logging.getLogger(__name__)


class Folders:
    """Each folder is listed once, so make a new one for each look at the disk."""

    def __init__(self, paths: Sequence[Path], extension: str | None = None) -> None:
        self._paths = paths
        self._extensions = (f".{extension.removeprefix('.')}",) if extension else EXTENSIONS
        self._new_extension = self._extensions[0] if extension else ".txt"
        self._roots = tuple(os.path.join(p.resolve(), "") for p in paths if p.is_dir())  # noqa: PTH118
        self._named = {path for path in paths if not path.is_dir()}
        self._listed, self._owners = cache(_entries), cache(self._owners_in)
        self._files: dict[Path, list[Path]] = {}
        self._is_inside = cache(lambda path: f"{path.resolve()}{os.sep}".startswith(self._roots))

    def photos(self, exclude: Sequence[str]) -> list[Path]:
        found = find_photos(self._paths, exclude)
        if outside := {photo for photo in found if not self.holds(photo, photo)}:
            log.warning(
                "Skipped %d linked photos that lie outside the folders, such as %s",
                *(len(outside), min(outside)),
            )
        return [photo for photo in found if photo not in outside]

    def holds(self, photo: Path, file: Path) -> bool:
        """Whether the photo's file lies in the folders, wherever links lead."""
        if not file.is_symlink():
            return photo in self._named or self._is_inside(file.parent)
        is_named = file == photo and photo in self._named
        return is_named or os.path.realpath(file).startswith(self._roots)

    def confine(self, photo: Path) -> None:
        """Refuses a photo that is gone, or of which any file is no plain one in the folders."""
        if not photo.is_file():
            raise CapsightError(f"{photo} is no longer there. Was it moved or renamed?")
        for file in self.files_of(photo):
            if not self.holds(photo, file):
                raise CapsightError(f"{file} is a link that leads out of the folders under review")
            if file.exists() and not file.is_file():
                raise CapsightError(f"{file} is not a file")

    def text_of(self, photo: Path) -> Path:
        return self.files_of(photo)[1]

    def files_of(self, photo: Path) -> list[Path]:
        """The photo, its text sidecar, and the XMP sidecars that it has."""
        if photo not in self._files:
            listed = self._listed(photo.parent)
            xmp = (file for file in sidecar_names(photo) if file.name in listed)
            self._files[photo] = [photo, photo.with_name(self._text_name(photo, listed)), *xmp]
        return self._files[photo]

    def note(self, file: Path) -> None:
        """Of a file that was made after its folder was listed."""
        self._listed(file.parent).add(file.name)
        self._files.clear()

    def stamps(self, photo: Path) -> tuple[str, ...]:
        """One for each of its files. They differ whenever a file was touched."""
        return tuple(map(_stamp, self.files_of(photo)))

    def _text_name(self, photo: Path, listed: set[str]) -> str:
        """The sidecar that `train` reads. Of a.jpg and a.png, the second has a.png.txt."""
        stems = [photo.name]
        if self._owners(photo.parent).get(photo.stem, photo.name) == photo.name:
            stems.append(photo.stem)
        names = (stem + extension for extension in self._extensions for stem in stems)
        return next(filter(listed.__contains__, names), stems[-1] + self._new_extension)

    def _owners_in(self, folder: Path) -> dict[str, str]:
        names = sorted(filter(is_photo_name, self._listed(folder)), reverse=True)
        return {name.rpartition(".")[0]: name for name in names}


def _entries(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder))  # noqa: PTH208 - A `Path` for each name is slow.
    except OSError:
        return set()


def _stamp(file: Path) -> str:
    try:
        status = file.stat()
    except OSError:
        return ""
    return f"{status.st_ctime_ns:x}-{status.st_mtime_ns:x}-{status.st_size:x}"
