"""Reads back the output of `capsight caption`, after a person has been through it."""

import logging
from pathlib import Path

from capsight.archive.words import Words
from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name
from capsight.io.rows import unguarded
from capsight.io.tables import read_table

log = logging.getLogger(__name__)


def read_corrections(file: Path) -> dict[Path, Words]:
    """Each photo's caption and keywords. Rows that are still marked `review` are held back."""
    table = read_table(file, {"path", "caption"})
    if not table or not {"path", "caption"} <= set(table.columns):
        raise CapsightError(f"{file} needs the columns path and caption, as `caption` writes them.")
    found: dict[Path, Words] = {}
    held = 0
    for row in table.rows:
        name, caption = (unguarded(str(row.get(key) or "")) for key in ("path", "caption"))
        if not name or not caption.strip():
            continue
        if str(row.get("review") or "").lower() not in ("", "false", "0", "no"):
            held += 1
            continue
        photo = Path(name) if Path(name).exists() else file.parent / name
        if not is_photo_name(photo.name):
            log.warning("%s: %s has no photo's extension; skipped", file, name)
            continue
        if photo in found and found[photo].caption != caption:
            raise CapsightError(f"{file} has two different captions for {name}. Keep one.")
        found[photo] = Words(caption, _keywords(row["keywords"]) if "keywords" in row else None)
    if held:
        log.warning(
            "Held back %d rows that are marked `review`. Clear the mark to write them.", held
        )
    return found


def _keywords(cell: object) -> tuple[str, ...]:
    words = cell if isinstance(cell, list) else unguarded(str(cell or "")).split(";")
    return tuple(text for word in words if (text := str(word).strip()))
