"""Flickr8k's own layout: a token file of `photo.jpg#0<TAB>caption`, and a list for each split."""

import re
from collections.abc import Iterator
from pathlib import Path

from capsight.datasets.entries import Entry, Request, Source, matching
from capsight.datasets.splits import split_named
from capsight.io.tables import read_table
from capsight.io.text import read_text

_NUMBERED_PHOTO = re.compile(r"(.+)#\d+")


def read(request: Request, files: list[Path]) -> Source | None:
    files = matching(files, "*.token.txt") or matching(files, "*.token")
    # The original comes with a second, lemmatised copy.
    files.sort(key=lambda file: "lemma" in file.name.lower())
    return Source(f"Flickr8k ({files[0].name})", _entries(files[0], request)) if files else None


def _entries(file: Path, request: Request) -> Iterator[Entry]:
    split_of = {
        name.strip(): split
        for listing in sorted(file.parent.iterdir())
        if listing.name.lower().endswith("images.txt")
        and (split := split_named(listing.name.lower().removesuffix("images.txt")))
        for name in read_text(listing).splitlines()
    }
    unlisted: dict[str, None] = {}
    table = read_table(file, known_columns=())
    for cells in (list(row.values()) for row in (table.rows if table else [])):
        match = next(filter(None, map(_NUMBERED_PHOTO.fullmatch, cells)), None)
        if not match:
            request.skipped["row without photo#number"].append(" ".join(cells).strip()[:60])
        elif split_of and match[1] not in split_of:
            unlisted[match[1]] = None
        else:
            caption = next((cell for cell in cells if cell and cell != match[0]), "")
            yield Entry(match[1], caption, request.root, split_of.get(match[1]))
    if unlisted:
        request.skipped["in no split list"] += unlisted
