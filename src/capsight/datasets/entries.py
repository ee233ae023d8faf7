"""What every reader yields, and what `read_dataset` makes of it."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from capsight.datasets.splits import SPLITS, split_named
from capsight.errors import CapsightError

log = logging.getLogger(__name__)

NAMED_IN_WARNING = 5


class Entry(NamedTuple):
    """One caption, as its file states it."""

    photo: str
    caption: str
    folder: Path  # Where to look for the photo first.
    split: str | None = None
    image_id: int | str | None = None
    group: str | None = None


@dataclass(frozen=True, slots=True)
class Record:
    path: Path
    split: str
    captions: list[str]
    group: str  # What stays together in one split. By default, the photo's name.


class Skipped(defaultdict[str, list[str]]):
    """The names of what was left out, for each cause."""

    def __init__(self) -> None:
        super().__init__(list)

    def warn(self) -> None:
        for cause, names in self.items():
            more = ", ... (`capsight data` lists all)" if len(names) > NAMED_IN_WARNING else ""
            listed = ", ".join(names[:NAMED_IN_WARNING])
            log.warning("Skipped %d (%s): %s%s", len(names), cause, listed, more)


@dataclass(frozen=True)
class Request:
    """The user's DATA and flags. Readers note here what they leave out."""

    path: Path
    images: Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # Of a table, by their role.
    caption_per: Literal["line", "file"] | None = None  # In a photo's text file.
    skipped: Skipped = field(default_factory=Skipped)

    @property
    def root(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def files(self, pattern: str) -> list[Path]:
        """DATA itself if it is a matching file, or the matches in it and its direct subfolders."""
        return sorted(path for path in self._nearby if fnmatchcase(path.name.lower(), pattern))

    @cached_property
    def _nearby(self) -> list[Path]:
        if self.path.is_file():
            return [self.path]
        return [
            p
            for pattern in ("[!.]*", "[!.]*/[!.]*")
            for p in self.path.glob(pattern)
            if p.is_file()
        ]


@dataclass(frozen=True)
class Source:
    layout: str
    entries: Iterable[Entry]


@dataclass(frozen=True)
class Dataset:
    request: Request
    layout: str
    records: list[Record]
    val_held_out: bool

    def split(self, name: str) -> list[Record]:
        wanted = split_named(name)
        if records := [record for record in self.records if record.split == wanted]:
            return records
        raise CapsightError(
            f"{self.request.path} has no {name} split. It has: {', '.join(self.split_names())}."
        )

    def split_names(self) -> list[str]:
        present = {record.split for record in self.records}
        return [name for name in SPLITS if name in present]
