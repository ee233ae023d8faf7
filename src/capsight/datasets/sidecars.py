"""A `.txt` or `.caption` file beside each photo, with a caption a line."""

from collections.abc import Iterator
from pathlib import Path

from capsight.datasets.entries import Entry, Request, Source
from capsight.datasets.splits import split_named
from capsight.errors import CapsightError
from capsight.io.discovery import find_photos
from capsight.io.text import read_text

EXTENSIONS = (".caption", ".txt", ".TXT")  # Where there are both, the .txt holds tags.


def read(request: Request) -> Source | None:
    photos = find_photos([request.path]) if request.path.is_dir() else []
    files = {photo: _sidecar(photo) for photo in photos}
    return Source("a text file a photo", _entries(files, request)) if any(files.values()) else None


def _sidecar(photo: Path) -> Path | None:
    names = (photo.with_name(s + end) for end in EXTENSIONS for s in (photo.name, photo.stem))
    return next(filter(Path.is_file, names), None)


def _entries(files: dict[Path, Path | None], request: Request) -> Iterator[Entry]:
    for photo, file in files.items():
        name = photo.relative_to(request.path)
        if file is None:
            request.skipped["photo without a caption"].append(str(name))
            continue
        try:
            lines = [line.strip() for line in read_text(file).split("\n") if line.strip()]
        except CapsightError as error:
            request.skipped["unreadable caption"].append(str(error))
            continue
        split = split_named(name.parts[0]) if len(name.parts) > 1 else None
        yield from (Entry(str(name), line, request.path, split) for line in lines or [""])
