"""One photo under review, as the page shows it."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capsight.archive.review.captions import Stored
from capsight.archive.search import Draft
from capsight.archive.words import Review


@dataclass(frozen=True)
class Photo:
    id: str
    path: Path
    name: str
    stamps: tuple[str, ...]  # Of its files, when they were read.
    picture: str  # It changes when the pixels may have.
    stored: Stored
    draft: Draft | None = None
    error: str = ""
    revision: int = 0

    @property
    def has_caption(self) -> bool:
        return bool(self.stored.caption or self.stored.review)

    @property
    def is_waiting(self) -> bool:
        return not (self.has_caption or self.draft or self.error)

    @property
    def is_unrated(self) -> bool:
        return self.stored.is_capsights and not (self.stored.review or self.draft or self.error)

    @property
    def rating(self) -> dict[str, Any]:
        """The model's confidence and doubts, while the caption is still the one that they rate."""
        if self.stored.review is Review.CHECKED:
            return {}
        if self.draft and (not self.has_caption or self.draft.caption in self.stored.caption):
            return {"confidence": self.draft.confidence, "doubts": self.draft.doubts}
        note = self.stored.note or {}
        return {key: note[key] for key in ("confidence", "doubts") if key in note}

    def row(self, trigger: str) -> dict[str, Any]:
        caption, state = self.stored.caption, "failed" if self.error else "waiting"
        if self.has_caption:
            state = "checked" if self.stored.review is Review.CHECKED else "saved"
        elif self.draft:
            caption, state = ", ".join(filter(None, [trigger, self.draft.caption])), "draft"
        known = {"id": self.id, "name": self.name, "picture": self.picture, "error": self.error}
        known |= {"caption": caption, "state": state, "version": self.stored.version}
        return {**known, "revision": self.revision, **self.rating}


def id_of(path: Path) -> str:
    """The same after a restart, so that an open page goes on working."""
    return hashlib.blake2b(bytes(path.absolute()), digest_size=8).hexdigest()


def printable(text: object) -> str:
    """A file's name need not be UTF-8, but JSON must be."""
    return os.fsencode(str(text)).decode(errors="replace")
