"""Flickr8k's own layout: a token file of `photo.jpg#0<TAB>caption`, and a list for each split."""

import re
from collections.abc import Iterator
from pathlib import Path

from capsight.captions.datasets.entries import Entry, Request, Source
from capsight.files.splits import split_named
from capsight.files.text import read_text

_LINE = re.compile(r"\s*(.+?)#\d+(?:[\s,;|](.*))?")


def read(request: Request) -> Source | None:
    files = request.files("*.token.txt") or request.files("*.token")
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
    for number, line in enumerate(read_text(file).split("\n"), start=1):
        if match := _LINE.fullmatch(line):
            photo, caption = match.groups("")
            if split_of and photo not in split_of:
                unlisted[photo] = None
            else:
                yield Entry(photo, caption, request.root, split_of.get(photo))
        elif line.strip():
            request.skipped["line without photo#number"].append(f"{file.name}:{number}")
    if unlisted:
        request.skipped["in no split list"] += unlisted
