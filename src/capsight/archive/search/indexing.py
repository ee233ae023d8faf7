"""Puts one photo into the index. Each step is a transaction, so a kill costs a photo at most."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from capsight.archive.search.database import Database
from capsight.archive.search.features import SOME_TEXT, THUMBNAIL_FROM, Features, thumbnail
from capsight.archive.search.metadata import read_metadata, sidecars_beside
from capsight.archive.search.scanning import UNREAD, Entry, sidecars_stamp, stamp
from capsight.archive.search.space import space
from capsight.archive.search.terms import indexed
from capsight.errors import PhotoError
from capsight.io.images import open_photo

if TYPE_CHECKING:
    from capsight.captioning.pipeline import Description


def add_photo(
    database: Database, photo: Path, entry: Entry, extract: Callable[[Path], Features]
) -> int:
    """Returns its id. `extract` runs only on a content that the index has not seen."""
    try:
        before, beside = stamp(photo), sidecars_stamp(photo.parent, entry.sidecars)
        try:
            image = _image(database, photo, entry, before, extract)
        except PhotoError as error:
            cause = error.__cause__
            may_pass = isinstance(cause, MemoryError) or getattr(cause, "errno", None)
            if stamp(photo) == before and not may_pass:
                _store(database, entry, stamp(photo, failed=True), "", error=str(error))
            raise
        written, generated, taken, is_dated = read_metadata(photo, entry.sidecars)
    except OSError as error:
        raise PhotoError(error.strerror or str(error)) from error
    with database.transaction():
        [(read, caption, keywords)] = database.rows(
            "SELECT text, caption, keywords FROM images JOIN features ON image = id "
            "LEFT JOIN drafts USING (digest) WHERE id = ?",
            image,
        )
        beside = UNREAD if read is None else beside
        number = _store(database, entry, before, beside, image, taken, is_dated)
        if caption:  # A text sidecar does not say who wrote it, but the draft in it is no person's.
            generated.append(f"{caption} {keywords}")
            drafted = {"", *keywords.split(", ")}
            parts = (p.strip() for text in written for p in text.replace(caption, "").split(","))
            written = [part for part in parts if part not in drafted]
        columns = [photo.stem, *written], generated, [read or ""]
        database.rows(
            "REPLACE INTO photo_terms (rowid, written, generated, read) VALUES (?, ?, ?, ?)",
            *(number, *(indexed(" ".join(texts)) for texts in columns)),
        )
    return number


def add_description(database: Database, photo: Path, said: "Description") -> None:
    """Keeps a caption and its embedding. A captioner reads headings, and search needs all text."""
    assert said.embedding is not None
    embedding, digest = said.embedding, _digest(photo)
    words = json.dumps(said.doubts or []), ", ".join(said.keywords or [])
    row = digest, said.caption, said.confidence, *words
    with database.transaction():
        database.rows("REPLACE INTO drafts VALUES (?, ?, ?, ?, ?)", *row)

    def features(photo: Path) -> Features:
        text = None if space().text_score(embedding) >= SOME_TEXT else said.text or ""
        return Features(embedding, thumbnail(open_photo(photo, THUMBNAIL_FROM)), text)

    entry = Entry(database.folder_id(photo.parent), photo.name, sidecars_beside(photo))
    add_photo(database, photo, entry, features)


def _image(
    database: Database, photo: Path, entry: Entry, before: str, extract: Callable[[Path], Features]
) -> int:
    whole = "SELECT image FROM features JOIN images ON images.id = image WHERE text NOTNULL AND"
    unchanged = "(SELECT image FROM photos WHERE folder = ? AND name = ? AND stamp = ?)"
    place = entry.folder, os.fsencode(entry.name), before
    if known := database.value(f"{whole} image = {unchanged}", *place):
        return known
    if known := database.value(f"{whole} digest = ?", digest := _digest(photo)):
        return known
    embedding, picture, text = extract(photo)
    if stamp(photo) != before:  # Or one content would get another's embedding, for good.
        raise PhotoError("it changed while it was read")
    with database.transaction():
        row = digest, space().code(embedding)
        database.rows("INSERT OR IGNORE INTO images (digest, code) VALUES (?, ?)", *row)
        image = database.value("SELECT id FROM images WHERE digest = ?", digest)
        values = image, embedding.astype("<f2").tobytes(), picture, text
        database.rows(
            "INSERT INTO features VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET text = coalesce(text, ?4)",
            *values,
        )
    return image


def _store(
    database: Database,
    entry: Entry,
    own_stamp: str,
    beside: str,
    image: int | None = None,
    taken: int | None = None,
    is_dated: bool = False,
    error: str | None = None,
) -> int:
    """A photo keeps its id, which a running server may hold."""
    columns = "stamp, sidecars, image, taken, is_dated, error"
    values = own_stamp, beside, image, taken, is_dated, error
    return database.value(
        f"INSERT INTO photos (folder, name, {columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
        f"ON CONFLICT (folder, name) DO UPDATE SET ({columns}) = (?3, ?4, ?5, ?6, ?7, ?8) "
        "RETURNING id",
        *(entry.folder, os.fsencode(entry.name), *values),
    )


def _digest(photo: Path) -> bytes:
    if not photo.is_file():  # Opening a pipe would wait for ever.
        raise PhotoError("not a file")
    with photo.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
