"""Any table with a photo column and a caption column.

That covers Kaggle's captions.txt, Flickr30k's results.csv, and Hugging Face's metadata and Parquet.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from capsight.datasets.columns import Columns, known_columns
from capsight.datasets.entries import Entry, Request, Source
from capsight.datasets.splits import split_named
from capsight.datasets.unpacking import unpacked
from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name
from capsight.io.rows import unguarded
from capsight.io.tables import TABLE_SUFFIXES, Table, read_table


def read(request: Request) -> Source | None:
    files = request.files("*")
    beside_photos = {file.with_suffix("") for file in files if is_photo_name(file.name)}
    usable: dict[Path, tuple[Table, Columns]] = {}
    problems = []
    for file in files:
        is_sidecar = file.suffix.lower() == ".txt" and file.with_suffix("") in beside_photos
        if file.suffix.lower() not in TABLE_SUFFIXES or is_sidecar or file.name.startswith("~$"):
            continue
        try:
            table = read_table(file, known_columns(request))
            if table and (columns := Columns.choose(table, file, request)):
                usable[file] = table, columns
        except CapsightError as error:
            problems.append((file, error))
    for file, problem in problems:
        # A readme that is no table should not stop the run. A damaged split should.
        if _split_of(file, request) or not (
            usable or file.name.lower().startswith(("read", "licen"))
        ):
            raise problem
        request.skipped["not a usable table"].append(str(problem))
    if not usable:
        return None
    parts = {(re.sub(r"\d+", "", file.name), _split_of(file, request)) for file in usable}
    if len(parts) > len({split for _, split in parts}):
        names = ", ".join(str(file.relative_to(request.root)) for file in usable)
        raise CapsightError(
            f"{request.path} has several caption tables: {names}. Give one as DATA."
        )
    entries = (_entries(file, *found, request) for file, found in usable.items())
    _, first = next(iter(usable.values()))
    layout = f"table (photos in {first.photo}, captions in {', '.join(first.captions)})"
    return Source(layout, chain.from_iterable(entries))


def _split_of(file: Path, request: Request) -> str | None:
    return split_named(file.stem) or split_named(str(file.parent.relative_to(request.root)))


def _entries(file: Path, table: Table, columns: Columns, request: Request) -> Iterator[Entry]:
    folder, file_split = file.parent, _split_of(file, request)
    for row in table.rows:
        photo, split = _photo(row.get(columns.photo)), file_split
        if columns.split and (stated := str(row.get(columns.split) or "").strip()):
            split = split_named(stated)
            if split is None:
                if stated.lower() == columns.split:  # The header again, where files were joined.
                    continue
                raise CapsightError(
                    f"{file}: {stated!r} in column {columns.split} is no split. Use train, val or "
                    "test, or name another column with --split-column."
                )
        group = str(row.get(columns.group or "") or "") or None
        captions = [text for column in columns.captions for text in _texts(row.get(column))]
        for caption in captions or [""]:
            if photo:
                yield Entry(photo, caption, folder, split, group=group)
            else:
                request.skipped["row without a photo"].append(caption[:60])


def _photo(cell: Any) -> str:
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return str(unpacked(cell))
    return "" if cell is None else unguarded(str(cell))


def _texts(cell: Any) -> list[str]:
    if isinstance(cell, str) and cell.startswith('["'):
        with suppress(ValueError):
            cell = json.loads(cell)
    cells = cell if isinstance(cell, list) else [cell]
    return [unguarded(str(text)) for text in cells if text is not None and str(text).strip()]
