"""A `.txt` or `.caption` file beside each photo, or what people wrote in the photos' XMP."""

from collections.abc import Iterator
from pathlib import Path

from capsight.archive.record import reading_record
from capsight.archive.store import Store
from capsight.archive.words import Author, Review
from capsight.datasets.entries import Entry, Request, Skipped, Source
from capsight.datasets.splits import splits_of
from capsight.datasets.texts import captions_in_text
from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name
from capsight.io.text import read_text

TEXT, XMP = "a text file a photo", "people's captions in XMP"


def read(request: Request, _: list[Path]) -> Source | None:
    photos = [file for file in request.files if is_photo_name(file.name) and file != request.path]
    with reading_record() as record:
        store = Store(record)
        files = {photo: file for photo in photos if (file := store.sidecar_of(photo)).is_file()}
    return Source(TEXT, _entries(photos, files, request)) if files else None


def read_xmp(request: Request) -> Source | None:
    """A model's caption counts once a person has corrected or accepted it."""
    photos = [file for file in request.files if is_photo_name(file.name)]
    folders = dict.fromkeys(photo.parent for photo in photos)
    splits = splits_of({folder: folder.relative_to(request.root).parts for folder in folders})
    entries, skipped = [], Skipped()
    with reading_record() as record:
        store = Store(record)
        for photo in photos:
            name = str(photo.relative_to(request.root))
            try:
                stored = store.read(photo)
            except (CapsightError, OSError) as error:
                skipped["unreadable caption"].append(str(error))
                continue
            is_vouched = stored.author is not Author.MODEL or stored.review is Review.CHECKED
            if caption := (is_vouched and stored.text) or stored.description:
                entries.append(Entry(name, caption, request.root, splits[photo.parent]))
            else:
                skipped["photo without a person's caption"].append(name)
    request.skipped.update(skipped if entries else {})
    return Source(XMP, entries) if entries else None


def _entries(photos: list[Path], files: dict[Path, Path], request: Request) -> Iterator[Entry]:
    folders = dict.fromkeys(photo.parent for photo in files)
    splits = splits_of({folder: folder.relative_to(request.path).parts for folder in folders})
    for photo in photos:
        name = str(photo.relative_to(request.path))
        if not (file := files.get(photo)):
            request.skipped["photo without a caption"].append(name)
            continue
        try:
            text = read_text(file)
        except CapsightError as error:
            request.skipped["unreadable caption"].append(str(error))
            continue
        for caption in captions_in_text(text, request.caption_per, file) or [""]:
            yield Entry(name, caption, request.path, splits[photo.parent])
