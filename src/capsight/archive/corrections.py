"""Reads back the output of `capsight caption`, after a person has been through it."""

import logging
from collections.abc import Iterator
from pathlib import Path

from capsight.archive.words import Words
from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name
from capsight.io.rows import Row, unguarded
from capsight.io.tables import Table

log = logging.getLogger(__name__)


def read_corrections(file: Path, table: Table) -> dict[Path, Words]:
    """Each photo's caption and keywords."""
    found: dict[Path, Words] = {}
    for row in released_rows(table, "caption"):
        name, caption = (unguarded(str(row.get(key) or "")) for key in ("path", "caption"))
        if not name:
            continue
        photo = located(name, file)
        if not is_photo_name(photo.name):
            log.warning("%s: %s has no photo's extension; skipped", file, name)
            continue
        if photo in found and found[photo].caption != caption:
            raise CapsightError(f"{file} has two different captions for {name}. Keep one.")
        found[photo] = Words(caption, _keywords(row["keywords"]) if "keywords" in row else None)
    return found


def released_rows(table: Table, column: str) -> Iterator[Row]:
    """Those with text in the column. Rows that are still marked `review` are held back."""
    held = 0
    for row in table.rows:
        if not str(row.get(column) or "").strip():
            continue
        if str(row.get("review") or "").lower() in ("", "false", "0", "no"):
            yield row
        else:
            held += 1
    if held:
        log.warning(
            "Held back %d rows that are marked `review`. Clear the mark to write them.", held
        )


def located(name: str, table: Path) -> Path:
    """A path in a table counts from the current folder, or else from the table's."""
    return Path(name) if Path(name).exists() else table.parent / name


def _keywords(cell: object) -> tuple[str, ...]:
    words = cell if isinstance(cell, list) else unguarded(str(cell or "")).split(";")
    return tuple(text for word in words if (text := str(word).strip()))
