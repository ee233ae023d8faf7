"""A `.txt` or `.caption` file beside each photo."""

from collections.abc import Iterator
from pathlib import Path

from capsight.datasets.entries import Entry, Request, Source
from capsight.datasets.splits import splits_of
from capsight.datasets.texts import captions_in_text
from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name
from capsight.io.text import read_text

EXTENSIONS = (".caption", ".txt", ".TXT")  # Where there are both, the .txt holds tags.


def read(request: Request, _: list[Path]) -> Source | None:
    photos = [file for file in request.files if is_photo_name(file.name)]
    files = {photo: _sidecar(photo) for photo in photos if photo != request.path}
    return Source("a text file a photo", _entries(files, request)) if any(files.values()) else None


def _sidecar(photo: Path) -> Path | None:
    names = (photo.with_name(s + end) for end in EXTENSIONS for s in (photo.name, photo.stem))
    return next(filter(Path.is_file, names), None)


def _entries(files: dict[Path, Path | None], request: Request) -> Iterator[Entry]:
    folders = dict.fromkeys(photo.parent for photo, file in files.items() if file)
    splits = splits_of({folder: folder.relative_to(request.path).parts for folder in folders})
    for photo, file in files.items():
        name = str(photo.relative_to(request.path))
        if file is None:
            request.skipped["photo without a caption"].append(name)
            continue
        try:
            text = read_text(file)
        except CapsightError as error:
            request.skipped["unreadable caption"].append(str(error))
            continue
        for caption in captions_in_text(text, request.caption_per, file) or [""]:
            yield Entry(name, caption, request.path, splits[photo.parent])
