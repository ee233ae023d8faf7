"""Recognises a data set's layout, finds its photos, and settles its splits."""

import os
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from capsight.captions.datasets import coco, flickr8k
from capsight.captions.datasets.entries import Dataset, Entry, Record, Request, Source
from capsight.errors import CapsightError
from capsight.files.discovery import find_photos
from capsight.files.splits import held_out

__all__ = ["Dataset", "Record", "Request", "read_dataset", "recognise"]

MOST_HELD_OUT = 1000
_READERS = (flickr8k.read, coco.read)


def recognise(request: Request) -> Source:
    for path in (request.path, request.images):
        if path and not path.exists():
            raise CapsightError(f"{path}: no such file or folder.")
    for read in _READERS:
        if source := read(request):
            return source
    raise CapsightError(
        f"{request.path}: no captions found. Capsight reads Flickr8k's token file, and COCO's "
        "captions_X.json beside the photos in X/."
    )


def read_dataset(request: Request) -> Dataset:
    source, finder = recognise(request), _PhotoFinder(request)
    records: dict[Path, Record] = {}
    for entry in source.entries:
        if not entry.caption.strip():
            request.skipped["empty caption"].append(entry.photo)
        elif path := finder.find(entry):
            record = records.setdefault(path, Record(path, entry.split or "train", []))
            record.captions.append(entry.caption)
    if not records:
        request.skipped.warn()
        raise CapsightError(
            f"{request.path}: no photo with a caption. If the photos lie elsewhere, "
            "give their folder as --images."
        )
    return _with_validation(Dataset(request, source.layout, list(records.values()), False))


def _with_validation(dataset: Dataset) -> Dataset:
    if "val" in dataset.split_names():
        return dataset
    training = [record for record in dataset.records if record.split == "train"]
    chosen = held_out((record.path.name for record in training), MOST_HELD_OUT)
    records = [
        replace(r, split="val") if r.split == "train" and r.path.name in chosen else r
        for r in dataset.records
    ]
    return replace(dataset, records=records, val_held_out=bool(chosen))


class _PhotoFinder:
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
        for folder in filter(None, [self._request.images, entry.folder]):
            if os.path.isfile(folder / name):  # noqa: PTH113 - `is_file` raises on a long name.
                return folder / name
        matches = self._by_name.get(name.rpartition("/")[2].lower(), [])
        if len(matches) == 1:
            return matches[0]
        cause = "several photos have this name" if matches else "photo is missing"
        self._request.skipped[cause].append(entry.photo)
        return None

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        photos = defaultdict(list)
        for path in find_photos([self._request.images or self._request.root]):
            photos[path.name.lower()].append(path)
        return photos
