"""One photo under review, as the page shows it."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from capsight.archive.search import Draft
from capsight.archive.store import Stored
from capsight.archive.words import Author, Rating, Review


@dataclass(frozen=True)
class Photo:
    id: str
    path: Path
    name: str
    stamps: tuple[str, ...]  # Of its files, when they were read.
    picture: str  # It changes when the pixels may have.
    stored: Stored
    files: tuple[str, ...] = ()  # The names of those to which an edit goes.
    draft: Draft | None = None  # By this run's model and options.
    earlier: tuple[Draft, ...] = ()  # By any others. They only rate a caption that stands.
    verified: tuple[str, Rating | None] = "", None  # A stored text, and the verifier's view of it.
    withheld: Sequence[str] = ()  # The kinds of private text that this run's draft left out.
    error: str = ""
    revision: int = 0

    @property
    def has_caption(self) -> bool:
        """A caption that a person has emptied gets no draft in its place."""
        return bool(self.stored.text or self.stored.review)

    @property
    def is_foreign(self) -> bool:
        """Whether the caption shown is a person's, from another program, which no edit replaces."""
        return bool(self.stored.text) and not any(self.stored.places)

    @property
    def is_waiting(self) -> bool:
        return not (self.has_caption or self.draft or self.error)

    @property
    def is_unrated(self) -> bool:
        is_models = self.stored.author is Author.MODEL and not self.shown("").rating
        return is_models and not (self.draft or self.error)

    @property
    def is_unverified(self) -> bool:
        is_open = self.stored.review is not Review.CHECKED and not self.error
        return (
            is_open and self.stored.text not in ("", self.verified[0]) and not self.shown("").rating
        )

    def shown(self, trigger: str) -> Stored:
        """What is stored, or else the draft, with its rating while it is not checked."""
        stored = self.stored
        if not self.has_caption and self.draft:
            text = ", ".join(filter(None, [trigger, self.draft.caption]))
            stored = replace(stored, text=text, author=Author.MODEL)
        drafts = filter(None, [self.draft, *self.earlier])
        ratings = (Rating(d.confidence, d.doubts) for d in drafts if d.caption in stored.text)
        verified = self.verified[1] if self.verified[0] == stored.text else None
        rating = stored.rating or next(ratings, verified)
        return replace(stored, rating=None if stored.review is Review.CHECKED else rating)

    def row(self, trigger: str) -> dict[str, Any]:
        shown, state = self.shown(trigger), "failed" if self.error else "waiting"
        if self.has_caption:
            state = "checked" if shown.text and shown.review is Review.CHECKED else "saved"
        elif self.draft:
            state = "draft"
        known: dict[str, Any] = {"id": self.id, "name": self.name, "picture": self.picture}
        known |= {"caption": shown.text, "state": state, "version": shown.version}
        known |= {"description": shown.text if self.is_foreign else shown.description}
        known |= {"error": self.error, "withheld": self.withheld}
        rating = shown.rating._asdict() if shown.rating else {}
        return {**known, "files": self.files, "revision": self.revision, **rating}


def id_of(path: Path) -> str:
    """The same after a restart, however the folder is then spelt, so that an open page goes on."""
    return hashlib.blake2b(bytes(path.parent.resolve() / path.name), digest_size=8).hexdigest()


def printable(text: object) -> str:
    """A file's name need not be UTF-8, but JSON must be."""
    return os.fsencode(str(text)).decode(errors="replace")
