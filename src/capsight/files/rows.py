"""Results as text, JSON Lines, CSV or COCO results, written as they come."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from pathlib import PurePath
from typing import Any, TextIO, TypeAlias

Row: TypeAlias = Mapping[str, Any]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


class Format(StrEnum):
    text = "text"
    jsonl = "jsonl"
    csv = "csv"
    coco = "coco"


def write_rows(rows: Iterable[Row], columns: Sequence[str], form: Format, out: TextIO) -> None:
    """`columns` begin with the path and the main result. Text and COCO have no error rows."""
    table = csv.writer(out, lineterminator="\n")
    if form is Format.csv:
        table.writerow(columns)
    opening = "["
    for row in rows:
        if form is Format.jsonl:
            print(json_line(row), file=out)
        elif form is Format.csv:
            table.writerow(_cell(_joined(row.get(column, ""))) for column in columns)
        elif "error" in row:
            continue
        elif form is Format.text:
            print(row["path"], _joined(row[columns[1]]), sep="\t", file=out)
        else:
            result = {"image_id": _image_id(row["path"]), "file_name": row["path"]}
            print(opening, json_line(result | {"caption": row["caption"]}), file=out)
            opening = ","
        out.flush()
    if form is Format.coco:
        print("[]" if opening == "[" else "]", file=out)


def json_line(row: Row) -> str:
    # A name that is not UTF-8 holds lone surrogates. Escaped, they are valid JSON and read back.
    return json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _joined(value: object) -> object:
    return "; ".join(value) if isinstance(value, list) else value


def _cell(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _image_id(path: str) -> int | str:
    """COCO's file names end in their id. Any other photo is known by its name."""
    match = re.fullmatch(r"(?:COCO_\w+_)?([0-9]+)", PurePath(path).stem)
    return int(match[1]) if match else PurePath(path).name
