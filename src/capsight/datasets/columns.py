"""Which column of a table is the photo, the caption, the split and the group."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from capsight.datasets.entries import Request
from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name
from capsight.io.tables import Table, column_name

_NAMES = {
    "photo": "image images photo picture img file filename file_name path filepath file_path "
    "image_name imagename image_path image_file image_filename image_id photo_id img_path jpg",
    "caption": "caption captions text comment description sentence sentences alt alt_text prompt",
    "split": "split set subset partition",
    "group": "group group_id product product_id sku patient patient_id",
}
NAMES = {role: set(names.split()) for role, names in _NAMES.items()}


def known_columns(request: Request) -> set[str]:
    return set().union(NAMES["photo"], NAMES["caption"], map(column_name, request.columns.values()))


def links_to_photos(table: Table) -> bool:
    """Whether the table has web addresses in place of photos."""
    links = _holding(table, _is_address)
    return (
        bool(links)
        and not _holding(table, _is_embedded)
        and {*_holding(table, _is_photo)} <= {*links}
    )


@dataclass(frozen=True)
class Columns:
    photo: str
    captions: list[str]
    split: str | None
    group: str | None

    @classmethod
    def choose(cls, table: Table, file: Path, request: Request) -> "Columns | None":
        """None if the table has no photo column or no text."""

        def decide(role: str, candidates: list[str]) -> list[str]:
            if asked := request.columns.get(role):
                if column_name(asked) in table.columns:
                    return [column_name(asked)]
                raise CapsightError(
                    f"{file} has no column {asked}. It has: {', '.join(table.columns)}."
                )
            # caption_1, caption_2 and so on are all captions.
            numbered = role == "caption" and len(set(map(_unnumbered, candidates))) == 1
            if len(candidates) > 1 and (not numbered or _unnumbered(candidates[0]) == "column"):
                raise CapsightError(
                    f"{file}: the {role} could be in {' or '.join(candidates)}. "
                    f"Choose with --{role}-column."
                )
            return candidates

        photos = _holding(table, _is_embedded) or _holding(table, _is_photo)
        local = [
            column for column in photos if column not in _holding(table, _is_address)
        ] or photos
        photo = decide("photo", _named("photo", local) or local or _named("photo", table.columns))
        split, group = (decide(role, _named(role, table.columns)) for role in ("split", "group"))
        if not photo:
            return None
        rest = [column for column in table.columns if column not in photo + split + group]
        if {"path", "caption", "confidence"} <= set(table.columns):  # The output of `caption`.
            rest = [column for column in rest if column != "text"]  # What it read in the image.
        prose = [column for column in _holding(table, _is_prose) if column in rest]
        if captions := decide("caption", _named("caption", rest) or prose):
            return cls(photo[0], captions, split[0] if split else None, group[0] if group else None)
        return None


def _named(role: str, columns: list[str]) -> list[str]:
    return [column for column in columns if _unnumbered(column) in NAMES[role]]


def _holding(table: Table, test: Callable[[object], bool]) -> list[str]:
    return [name for name in table.columns if any(test(row.get(name)) for row in table.head)]


def _unnumbered(column: str) -> str:
    return re.sub(r"_?\d+$", "", column)


def _is_embedded(value: object) -> bool:
    return isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value)


def _is_photo(value: object) -> bool:
    return isinstance(value, str) and is_photo_name(value)


def _is_address(value: object) -> bool:
    return isinstance(value, str) and "://" in value


def _is_prose(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_is_prose, value))
    return isinstance(value, str) and bool(re.search(r"[^\W\d]\s+\w|[^\x00-\u2e7f]", value))
