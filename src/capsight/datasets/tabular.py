"""Any table with a photo column and a caption column.

That covers Kaggle's captions.txt, Flickr30k's results.csv, Hugging Face's metadata and Parquet, and
the JSON files of BLIP and kohya.
"""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from capsight.datasets.columns import Columns, known_columns, links_to_photos
from capsight.datasets.entries import Entry, Request, Source
from capsight.datasets.splits import split_named, splits_of_files, without_shard_marks
from capsight.datasets.texts import captions_in_cell
from capsight.datasets.unpacking import unpacked
from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name
from capsight.io.rows import unguarded
from capsight.io.tables import TABLE_SUFFIXES, Table, read_table


def read(request: Request, files: list[Path]) -> Source | None:
    """Leaves JSON files and lists of web addresses, which tools keep beside the data itself."""
    return _read(request, [f for f in files if f.suffix.lower() != ".json"], with_links=False)


def read_any(request: Request, files: list[Path]) -> Source | None:
    return _read(request, files, with_links=True)


def _read(request: Request, files: list[Path], with_links: bool) -> Source | None:
    usable: dict[Path, tuple[Table, Columns]] = {}
    problems: dict[Path, CapsightError] = {}
    for file in _candidates(files):
        try:
            table = read_table(file, known_columns(request))
            wanted = table and (with_links or not links_to_photos(table))
            if table and wanted and (columns := Columns.choose(table, file, request)):
                usable[file] = table, columns
        except CapsightError as error:
            problems[file] = error
    for file, problem in problems.items():
        # A readme that is no table should not stop the run. A damaged split should.
        is_split = any(map(split_named, file.relative_to(request.root).parts))
        if is_split or not (usable or file.name.lower().startswith(("read", "licen"))):
            raise problem
    if not usable:
        return None
    for problem in problems.values():
        request.skipped["not a usable table"].append(str(problem))
    splits = splits_of_files(list(usable), request.root)
    parts = {(without_shard_marks(file.name), split) for file, split in splits.items()}
    if len(parts) > len({split for _, split in parts}):
        names = ", ".join(str(file.relative_to(request.root)) for file in usable)
        raise CapsightError(
            f"{request.path} has several caption tables: {names}. Give one as DATA."
        )
    entries = (_entries(file, *found, splits[file], request) for file, found in usable.items())
    _, first = next(iter(usable.values()))
    layout = f"table (photos in {first.photo}, captions in {', '.join(first.captions)})"
    return Source(layout, chain.from_iterable(entries))


def _candidates(files: list[Path]) -> Iterator[Path]:
    """Not a photo's own text or JSON file, nor the lock file of an open spreadsheet."""
    photos = {file for file in files if is_photo_name(file.name)}
    photos |= {photo.with_suffix("") for photo in photos}
    for file in files:
        suffix = file.suffix.lower()
        is_sidecar = suffix in (".txt", ".json") and file.with_suffix("") in photos
        if suffix in TABLE_SUFFIXES and not is_sidecar and not file.name.startswith("~$"):
            yield file


def _entries(
    file: Path, table: Table, columns: Columns, file_split: str | None, request: Request
) -> Iterator[Entry]:
    folder, places = file.parent, {name: f"{file}: column {name}" for name in columns.captions}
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
        captions = [
            unguarded(caption)
            for column, place in places.items()
            for caption in captions_in_cell(row.get(column), place)
        ]
        for caption in captions or [""]:
            if photo:
                yield Entry(photo, caption, folder, split, group=group)
            else:
                request.skipped["row without a photo"].append(caption[:60])


def _photo(cell: Any) -> str:
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return str(unpacked(cell))
    return "" if cell is None else unguarded(str(cell))
