"""Tables that name photos, as people really save them: CSV, TSV, XLSX, JSON (Lines) and Parquet."""

import csv
import json
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import Any

from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name
from capsight.io.extras import import_extra
from capsight.io.text import read_head, read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl", ".ndjson", ".parquet")
SEPARATORS = "\t|;,"
HEAD_ROWS = 50  # The header lies among these.
# One row of Flickr30k's results.csv has spaces in place of its second pipe.
_LOST_PIPE = re.compile(r"^([^|\n]+\| *\d+) {2,}(?=[^|\n]+$)", re.MULTILINE)


@dataclass(frozen=True)
class Table:
    columns: list[str]  # As `column_name` spells them.
    head: list[dict[str, Any]]  # The first rows, which `rows` yields too.
    rows: Iterator[dict[str, Any]]

    @classmethod
    def of(cls, rows: Iterable[dict[str, Any]]) -> "Table | None":
        rest = iter(rows)
        head = list(islice(rest, HEAD_ROWS))
        columns = list(dict.fromkeys(column for row in head for column in row))
        return cls(columns, head, chain(head, rest)) if head else None


def column_name(header: object) -> str:
    """`Image Name`, ` image-name ` and `imageName` are all `image_name`."""
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]|ID)", " ", str(header))
    return re.sub(r"[\W_]+", "_", words.lower()).strip("_")


def read_table(path: Path, known_columns: Collection[str]) -> Table | None:
    """None if the file has no row that names a photo or one of the known columns."""
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson"):
        is_whole = suffix == ".json" or read_head(path).lstrip().startswith("[")
        return Table.of(map(_renamed, _json_rows(path) if is_whole else _json_lines(path)))
    if suffix == ".parquet":
        return Table.of(map(_renamed, _parquet_rows(path)))
    if suffix == ".xlsx":
        return _sheet(path, known_columns)
    return _separated(path, known_columns)


def _renamed(row: dict[str, Any]) -> dict[str, Any]:
    return {column_name(key): value for key, value in row.items()}


def _json_rows(path: Path) -> Iterable[dict[str, Any]]:
    """A list of objects, bare or under one key, or an object with a key for each photo."""
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":  # Hugging Face saves JSON Lines as .json.
            return _json_lines(path)
        raise CapsightError(f"{path}: not JSON: {error}") from error
    if not isinstance(content, dict):
        return content if _is_rows(content) else []
    if any(map(is_photo_name, content)) or _is_kohyas(content):
        return (
            {"file": key, **(value if isinstance(value, dict) else {"caption": value})}
            for key, value in content.items()
        )
    lists = list(filter(_is_rows, content.values()))
    return lists[0] if len(lists) == 1 else []


def _is_rows(value: object) -> bool:
    return isinstance(value, list) and {type(row) for row in value} == {dict}


def _is_kohyas(content: dict[str, Any]) -> bool:
    """kohya's metadata has an object for each photo, under a key with no extension."""
    photos = content.values()
    return all(isinstance(photo, dict) for photo in photos) and any(
        isinstance(photo.get("caption", photo.get("tags")), str | list) for photo in photos
    )


def _json_lines(path: Path) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            try:
                yield {**json.loads(line)}
            except (ValueError, TypeError, RecursionError) as error:
                raise CapsightError(
                    f"{path}:{number}: not a JSON object. Mend that line."
                ) from error


def _parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    parquet = import_extra("pyarrow.parquet", "tables", "Parquet")
    try:
        for batch in parquet.ParquetFile(path).iter_batches(batch_size=64):
            yield from batch.to_pylist()
    except (ValueError, OSError) as error:
        raise CapsightError(f"{path}: not a readable Parquet file: {error}") from error


def _sheet(path: Path, known_columns: Collection[str]) -> Table | None:
    openpyxl = import_extra("openpyxl", "tables", "XLSX")
    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        tables = {}
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state a wrong size.
            cells = sheet.iter_rows(values_only=True)
            grid = [["" if value is None else str(value) for value in row] for row in cells]
            if header := _find_header(grid, known_columns):
                tables[sheet.title] = Table.of(_named_rows(grid, header, ""))
        book.close()
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise CapsightError(f"{path}: not a readable XLSX file: {error}") from error
    if len(filled := [title for title, table in tables.items() if table]) > 1:
        raise CapsightError(f"{path} has photos on sheets {' and '.join(filled)}. Keep one sheet.")
    return tables[filled[0]] if filled else None


def _separated(path: Path, known_columns: Collection[str]) -> Table | None:
    text, headers = read_text(path), {}
    first_lines = text[:100_000].split("\n")[:HEAD_ROWS]
    for separator in SEPARATORS:
        grid = list(csv.reader(first_lines, delimiter=separator, skipinitialspace=True))
        if header := _find_header(grid, known_columns):
            headers[separator] = header
    if not headers:
        return None
    separator = max(headers, key=lambda tried: headers[tried].evidence)
    grid = _grid(_LOST_PIPE.sub(r"\1|", text) if separator == "|" else text, separator, path)
    header = _find_header(grid, known_columns)
    return Table.of(_named_rows(grid, header, separator)) if header else None


def _grid(text: str, separator: str, path: Path) -> list[list[str]]:
    # Blanks around a quoted cell are padding, but blanks after a bare comma are a caption's own.
    padded = bool(
        re.search(
            rf'(?:^|{re.escape(separator)}) +"[^"\n]*" *(?:{re.escape(separator)}|$)', text, re.M
        )
    )
    reader = csv.reader(
        StringIO(text),
        delimiter=separator,
        strict=not padded,
        skipinitialspace=padded and separator != "|",
    )
    with suppress(csv.Error):
        grid = list(reader)
        if separator in ",;" or not any(separator in c and "\n" in c for row in grid for c in row):
            return grid
    if separator in ",;":
        raise CapsightError(
            f"{path}:{reader.line_num}: a quotation mark is not closed, or not doubled."
        )
    # Scripts write tabs and pipes with no quoting, so there a quotation mark is plain text.
    return [line.split(separator) for line in text.split("\n")]


@dataclass(frozen=True)
class _Header:
    names: list[str]
    first_row: int
    evidence: int  # How many of its names are known.


def _find_header(grid: Sequence[Sequence[str]], known: Collection[str]) -> _Header | None:
    """The row with the most known names, or else the one above the first photo, if it has cells."""
    found: list[_Header] = []
    above = None
    for place, row in enumerate(grid[:HEAD_ROWS]):
        cells = [cell.strip() for cell in row]
        if sum(map(bool, cells)) < 2:
            continue
        if any(is_photo_name(re.sub(r"#\d+$", "", cell)) for cell in cells):  # Or photo.jpg#0.
            if not found:
                width = min(len(other) for other in grid[place:HEAD_ROWS] if len(other) > 1)
                return above or _Header([""] * width, place, 0)
            break
        names = list(map(column_name, cells))
        above = _Header(names, place + 1, sum(name in known for name in names))
        found += [above] if above.evidence else []
    return max(found, key=lambda header: header.evidence, default=None)


def _named_rows(grid: list[list[str]], header: _Header, separator: str) -> Iterator[dict[str, str]]:
    names = [name or f"column_{place + 1}" for place, name in enumerate(header.names)]
    names = [f"{n}_{i + 1}" if n in names[:i] else n for i, n in enumerate(names)]
    for row in grid[header.first_row :]:
        if separator and any(cell.strip() for cell in row[len(names) :]):
            # An unquoted separator inside the last cell.
            row = [*row[: len(names) - 1], separator.join(row[len(names) - 1 :])]
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield dict(zip(names, cells + [""] * len(names), strict=False))
