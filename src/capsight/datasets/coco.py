"""COCO caption JSON. In a folder, `captions_X.json` pairs with the photos in `X/`."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from capsight.datasets.entries import Entry, Request, Source, matching
from capsight.datasets.splits import split_named
from capsight.io.text import read_head, read_json


class _Image(TypedDict):
    id: int | str
    file_name: NotRequired[str]


class _Annotation(TypedDict):
    image_id: int | str
    caption: NotRequired[str | None]


class _Captions(TypedDict):
    images: NotRequired[list[_Image]]
    annotations: list[_Annotation]


def read(request: Request, files: list[Path]) -> Source | None:
    named = matching(files, "*.json" if request.path.is_file() else "captions*.json")
    files = [file for file in named if not _is_table(file)] or [
        file for file in matching(files, "*.json") if _has_captions(file)
    ]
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


def _is_table(file: Path) -> bool:
    """A list of rows, or an object with none of COCO's sections. A damaged file is neither."""
    head = read_head(file)
    has_sections = re.search(r'"(annotations|images|info)"', head)
    return bool(
        re.match(r"\s*\[\s*\{", head) or (re.match(r'\s*\{\s*"', head) and not has_sections)
    )


def _has_captions(file: Path) -> bool:
    head = read_head(file)
    return '"annotations"' in head and '"caption"' in head


def _photo_folder(file: Path, request: Request) -> Path | None:
    name = file.stem.partition("_")[2]
    if request.path.is_file():
        above = file.parent / ".."
    else:
        above = request.root if file.parent == request.root else file.parent.parent
    places = [request.images] if request.images else [file.parent, above, above / "images"]
    return next((place / name for place in places if name and (place / name).is_dir()), None)


def _entries(file: Path, folder: Path) -> Iterator[Entry]:
    content = read_json(file, _Captions, "COCO caption JSON")
    names = {str(image["id"]): image.get("file_name") for image in content.get("images", [])}
    split = split_named(file.stem)
    for note in content["annotations"]:
        name = names.get(str(note["image_id"])) or f"image id {note['image_id']}"
        yield Entry(name, note.get("caption") or "", folder, split, note["image_id"])
