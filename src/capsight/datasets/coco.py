"""COCO caption JSON. In a folder, `captions_X.json` pairs with the photos in `X/`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from capsight.datasets.entries import Entry, Request, Source
from capsight.datasets.splits import split_named
from capsight.io.text import mentions, read_json


class _Image(TypedDict):
    id: int | str
    file_name: NotRequired[str]


class _Annotation(TypedDict):
    image_id: int | str
    caption: NotRequired[str | None]


class _Captions(TypedDict):
    images: NotRequired[list[_Image]]
    annotations: list[_Annotation]


def read(request: Request) -> Source | None:
    files = request.files("*.json" if request.path.is_file() else "captions*.json")
    files = files or [file for file in request.files("*.json") if _has_captions(file)]
    folders = {file: _photo_folder(file, request) for file in files}
    if any(folders.values()):
        for file in [file for file, folder in folders.items() if not folder]:
            request.skipped["caption file without its photo folder"].append(file.name)
            del folders[file]
    if not folders:
        return None
    entries = (_entries(file, folder or request.root) for file, folder in folders.items())
    return Source(
        f"COCO ({', '.join(file.name for file in folders)})", chain.from_iterable(entries)
    )


def _has_captions(file: Path) -> bool:
    return mentions(file, '"annotations"') and mentions(file, '"caption"')


def _photo_folder(file: Path, request: Request) -> Path | None:
    name = file.stem.partition("_")[2]
    above = file.parent / ".." if request.path.is_file() else request.root
    places = [request.images] if request.images else [file.parent, above, above / "images"]
    return next((place / name for place in places if name and (place / name).is_dir()), None)


def _entries(file: Path, folder: Path) -> Iterator[Entry]:
    content = read_json(file, _Captions, "COCO caption JSON")
    names = {str(image["id"]): image.get("file_name") for image in content.get("images", [])}
    split = split_named(file.stem)
    for note in content["annotations"]:
        name = names.get(str(note["image_id"])) or f"image id {note['image_id']}"
        yield Entry(name, note.get("caption") or "", folder, split, note["image_id"])
