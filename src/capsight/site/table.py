"""The table of drafts that a person corrects, and its way back into the pages."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from capsight.archive.corrections import located, released_rows
from capsight.archive.record import Record
from capsight.errors import CapsightError
from capsight.io.rows import unguarded
from capsight.io.tables import Table
from capsight.site.markup.escaping import one_line
from capsight.site.page import READERS, Page

log = logging.getLogger(__name__)

COLUMNS = ("page", "line", "image", "alt", "confidence", "review", "error")
DECORATIVE = ('""', "“”")  # As typed, and as a spreadsheet may correct it.
_LONGEST_NAME = 300


def image_names(page: Page) -> list[str]:
    """Each image's source, and which use of it this is. That outlasts edits of the page."""
    counts: Counter[str] = Counter()
    names = []
    for image in page.images:
        source = image.sources[0] if image.sources else "(no source)"
        name = one_line(source[: _LONGEST_NAME + 1])
        if len(source) > _LONGEST_NAME:
            digest = hashlib.sha256(source.encode(errors="replace")).hexdigest()
            name = f"{name[:22]}...{digest[:12]}"
        counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name} (use {counts[name]})")
    return names


def read_alts(file: Path, table: Table) -> dict[Path, dict[str, str]]:
    """Each page's texts by the names of its images, without the rows that are marked `review`."""
    pages: dict[Path, dict[str, str]] = defaultdict(dict)
    for row in released_rows(table, "alt"):
        name, image, alt = (unguarded(str(row.get(k) or "")) for k in ("page", "image", "alt"))
        if Path(name).suffix.lower() not in READERS:
            raise CapsightError(f"{file}: the row of {image or alt!r} names no page, but {name!r}.")
        alt = "" if alt.strip() in DECORATIVE else one_line(alt)
        if pages[located(name, file)].setdefault(one_line(image), alt) != alt:
            raise CapsightError(f"{file} has two different texts for {image} in {name}. Keep one.")
    return pages


def correct(
    file: Path, alts: Mapping[str, str], record: Record, overwrite: bool
) -> tuple[int, bool]:
    """Returns how many texts it wrote, and whether the page lacks one of the images."""
    with record.lock:
        page = Page.read(file)
        places = {name: place for place, name in enumerate(image_names(page))}
        own = {text for entry in record.history(file) for text in entry.note.get("alt", ())}
        chosen = {}
        for name, alt in alts.items():
            if (place := places.get(name)) is None:
                log.warning("%s has no image %s", file, name)
                continue
            image = page.images[place]
            old = one_line(image.alt)
            if image.is_missing or (old != alt and (overwrite or old in own)):
                chosen[place] = alt
            elif old != alt:
                log.warning("%s: Kept the text of %s, which a person may have written", file, name)
        if chosen and (change := page.change(chosen)).new != page.content:
            record.write(change, file)
    return len(chosen), not places.keys() >= alts.keys()
