"""Results as text, JSON Lines, CSV or COCO results: one row a photo, written and read back."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from io import StringIO
from pathlib import PurePath
from typing import Any, TypeAlias

Row: TypeAlias = Mapping[str, Any]
_NEEDS_GUARD = re.compile(r"'*\s*[=+\-@\t\r]")
CHECKED_COLUMNS = ("text", "doubts")  # Only a checked captioner fills them.
_NOT_IN_COCO = ("path", "confidence", *CHECKED_COLUMNS)
LIST_SEPARATOR = "; "


class Format(StrEnum):
    text = "text"
    jsonl = "jsonl"
    csv = "csv"
    coco = "coco"


@dataclass(frozen=True)
class RowFormat:
    form: Format
    columns: Sequence[str]  # The path and the main result come first.

    @property
    def header(self) -> str:
        return {Format.csv: ",".join(self.columns) + "\n", Format.coco: "[\n"}.get(self.form, "")

    @property
    def footer(self) -> str:
        return "]\n" if self.form is Format.coco else ""

    def as_in(self, text: str) -> "RowFormat":
        """A table keeps the columns that it was begun with, whichever model goes on with it."""
        plain = [column for column in self.columns if column not in CHECKED_COLUMNS]
        forms = (replace(self, columns=columns) for columns in (plain, [*plain, *CHECKED_COLUMNS]))
        return next((form for form in forms if text.startswith(form.header)), self)

    def line(self, row: Row, first: bool) -> str:
        """Empty for an error in text and COCO, which have no place for one."""
        if self.form is Format.jsonl:
            return json_line(row) + "\n"
        if self.form is Format.csv:
            cells = (_guarded(_joined(row.get(column, ""))) for column in self.columns)
            csv.writer(text := StringIO()).writerow(cells)
            return text.getvalue().removesuffix("\r\n") + "\n"
        if "error" in row:
            return ""
        if self.form is Format.text:
            fields = [one_line(row["path"]), str(_joined(row[self.columns[1]]))]
            fields += [*row.get("alternatives", []), _joined(row.get("keywords", ""))]
            fields = [re.sub(r"[\t\r\n]+", " ", field) for field in fields if field]
            return "\t".join([*fields, *["review"] * ("review" in row)]) + "\n"
        result = {"image_id": _image_id(row["path"]), "file_name": row["path"]}
        result |= {key: value for key, value in row.items() if key not in _NOT_IN_COCO}
        return f"{' ' if first else ','} {json_line(result)}\n"

    def finished(self, text: str) -> Iterator[tuple[str, str]]:
        """The path and line of each whole row without an error. ValueError if it is not ours."""
        if not text.startswith(self.header):
            raise ValueError(f"it does not begin with {self.header.strip()}")
        body = text.removeprefix(self.header).removesuffix(self.footer)
        # In CSV a line end inside quotes belongs to its cell.
        pattern = r'(?:[^"\n]++|"[^"]*+"?)++\n?' if self.form is Format.csv else r"[^\n]+\n?"
        for number, line in enumerate(filter(str.strip, re.findall(pattern, body)), start=1):
            try:
                row = self._parse(line)
                path, done = row["path"], not row.get("error")
            except (ValueError, KeyError, TypeError) as error:
                in_quotes = self.form is Format.csv and line.count('"') % 2
                if (line.endswith("\n") and not in_quotes) or (
                    number == 1 and self.form is Format.text
                ):
                    raise ValueError(f"row {number} is no result") from error
                return  # The last row was cut short.
            if done:
                yield path, line.removesuffix("\n") + "\n"

    def _parse(self, line: str) -> Row:
        if self.form is Format.jsonl:
            return json.loads(line)
        if self.form is Format.csv:
            cells = map(unguarded, next(csv.reader([line])))
            return dict(zip(self.columns, cells, strict=True))
        if self.form is Format.coco:
            return {"path": json.loads(line[1:])["file_name"]}
        path, _ = line.split("\t", 1)
        if not line.endswith(("\n", ".")):
            raise ValueError
        return {"path": json.loads(path) if path.startswith('"') else path}


def json_line(row: Row) -> str:
    # A name that is not UTF-8 holds lone surrogates. Escaped, they are valid JSON and read back.
    return json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace").decode()


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_GUARD.match(cell) else cell


def _guarded(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    return f"'{value}" if isinstance(value, str) and _NEEDS_GUARD.match(value) else value


def _joined(value: Any) -> Any:
    return LIST_SEPARATOR.join(value) if isinstance(value, list) else value


def one_line(path: str) -> str:
    return json.dumps(path) if re.search(r'^"|[\x00-\x1f]', path) else path


def _image_id(path: str) -> int | str:
    """COCO's file names end in their id. Any other photo is known by its name."""
    match = re.fullmatch(r"(?:COCO_\w+_)?([0-9]+)", PurePath(path).stem)
    return int(match[1]) if match else PurePath(path).name
