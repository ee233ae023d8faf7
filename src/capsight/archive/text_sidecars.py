"""Captions in a text file beside each photo, as trainers of image generators read them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from capsight.archive.changes import Change, read_if_there, whole
from capsight.archive.destinations import Plan
from capsight.archive.record import Entry, Record
from capsight.archive.words import Replacing, Review, Words
from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name
from capsight.io.text import read_text

Existing = Literal["keep", "overwrite", "append", "prepend"]


@dataclass(frozen=True)
class Parts:
    """What a sidecar's text is made of. The undo record keeps it, since the text does not tell."""

    trigger: str = ""
    before: str = ""  # Text that was there, as `after` is.
    caption: str = ""
    keywords: tuple[str, ...] = ()
    after: str = ""
    is_correction: bool = False

    @classmethod
    def of(cls, note: Mapping[str, Any]) -> "Parts":
        return cls(**{**note, "keywords": tuple(note["keywords"])})

    @property
    def text(self) -> str:
        ours = ", ".join([self.caption, *self.keywords])
        return _lead(self.trigger) + " ".join(filter(None, [self.before, ours, self.after]))


@dataclass(frozen=True)
class TextSidecar:
    record: Record
    extension: str = ".txt"
    existing: Existing = "keep"
    replacing: Replacing = Replacing.NOTHING  # In a sidecar that is otherwise kept.
    trigger: str = ""
    results: Path | None = None  # The file that lists the captions, or that they come from.
    keep_time: bool = False
    known_triggers: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        name = self.file_of(Path("photo.jpg")).name if "/" not in self.extension else ""
        if not name or name.lower().endswith((".", ".xmp")) or is_photo_name(name):
            raise CapsightError(
                f"{self.extension!r} is no extension for a text file. Try .caption."
            )

    def file_of(self, photo: Path) -> Path:
        return photo.with_name(f"{photo.stem}.{self.extension.removeprefix('.')}")

    def wants(self, photo: Path) -> bool:
        old = read_if_there(self.file_of(photo)) or b""
        if self._keeps_review(photo, old):
            return False
        return self.existing != "keep" or not old.strip() or bool(self._replaceable(photo, old))

    def plan(self, photo: Path, words: Words | None) -> Plan:
        return Plan(self._kept(photo), self._changes(photo, words) if words else [])

    def with_triggers_of(self, rows: Mapping[Path, Words]) -> "TextSidecar":
        """Finds the triggers of sidecars that the record does not know.

        A trigger is what stands before a row's own caption, or what all the sidecars begin with.
        """
        leads: Counter[str] = Counter()
        proven = set()
        for photo, words in rows.items():
            if photo.name and (file := self.file_of(photo)).is_file():
                lead, comma, rest = file.read_text("utf-8-sig", "replace").partition(", ")
                leads[lead if comma else ""] += 1
                proven |= {lead} if rest.strip() == words.caption.strip() else set()
        is_shared = len(leads) == 1 and leads.total() > 1
        return replace(self, known_triggers=frozenset(leads if is_shared else proven) - {""})

    def _kept(self, photo: Path) -> Words | None:
        if self.wants(photo):
            return None
        file = self.file_of(photo)
        old, text = file.read_bytes(), read_text(file).strip()
        written, trigger = self._written(photo, old), self._trigger_in(file, text)
        keywords = written.keywords if written and not written.after else ()
        caption = text.removeprefix(_lead(trigger)).removesuffix(", ".join(["", *keywords]))
        if self.results and self.replacing is not Replacing.MODELS_AND_CORRECTIONS:
            listed = Parts(trigger, caption=caption, keywords=keywords)
            self.record.add_listing(self.results, photo, old, asdict(listed))
        return Words(caption, keywords)

    def _changes(self, photo: Path, words: Words) -> list[Change]:
        file = self.file_of(photo)
        old = read_if_there(file)
        if self._keeps_review(photo, old or b""):
            return []
        if not (parts := self._parts(photo, old or b"", words)):
            return []
        new = f"{parts.text}\n".encode()
        if old and old.removeprefix(b"\xef\xbb\xbf").split() == new.split():
            return []
        note: dict[str, Any] = {"text": asdict(parts)}
        if old and reviewed(self.record, file, old):  # What is added or corrected stays protected.
            note["review"] = {"mark": Review.EDITED}
        return [Change(file, old, whole(old, new), note, self.keep_time)]

    def _keeps_review(self, photo: Path, old: bytes) -> bool:
        """No model replaces what `review` saved. A table does if it listed that, or is told to."""
        if not old or not reviewed(self.record, self.file_of(photo), old):
            return False
        if self.existing in ("append", "prepend"):
            return not old.strip()
        if self.replacing is not Replacing.MODELS_AND_CORRECTIONS:
            return True
        is_listed = self.results and self.record.listing(self.results, photo, old)
        return self.existing == "keep" and not is_listed

    def _parts(self, photo: Path, old: bytes, words: Words) -> Parts | None:
        """None if the sidecar stays as it is."""
        file, is_correction = (
            self.file_of(photo),
            self.replacing is Replacing.MODELS_AND_CORRECTIONS,
        )
        new = Parts(self.trigger, "", words.caption, words.keywords or (), "", is_correction)
        if not old.strip() or (self.existing == "overwrite" and not is_correction):
            return new
        if self.existing in ("append", "prepend"):
            text = read_text(file).strip()
            trigger = self._trigger_in(file, text)
            rest = text.removeprefix(_lead(trigger))
            if words.caption in rest:  # A run that is repeated adds nothing twice.
                return None
            before, after = (rest, "") if self.existing == "append" else ("", rest)
            return replace(new, trigger=self.trigger or trigger, before=before, after=after)
        if self.existing == "overwrite":
            trigger = self._trigger_in(file, old.decode("utf-8-sig", "replace"))
            return _with_trigger(new, trigger)
        if not (earlier := self._replaceable(photo, old)):
            return None
        before, after = ("" if t in words.caption else t for t in (earlier.before, earlier.after))
        keywords = earlier.keywords if words.keywords is None else words.keywords
        new = replace(new, before=before, keywords=keywords, after=after)
        return _with_trigger(new, earlier.trigger)

    def _replaceable(self, photo: Path, old: bytes) -> Parts | None:
        """The parts of a sidecar that nobody has touched since we wrote it, or listed it."""
        if self.replacing is Replacing.NOTHING:
            return None
        written = self._written(photo, old)
        if self.replacing is Replacing.MODELS:
            return written if written and not written.is_correction else None
        listed = self.results and self.record.listing(self.results, photo, old)
        return Parts.of(listed) if listed else written

    def _written(self, photo: Path, old: bytes) -> Parts | None:
        entry = self.record.origin(self.file_of(photo), old)
        # Of a.jpg and a.png, only one owns a.txt.
        if entry and "text" in entry.note and entry.subject.suffix == photo.suffix:
            return Parts.of(entry.note["text"])
        return None

    def _trigger_in(self, file: Path, text: str) -> str:
        notes = (entry.note for entry in self.record.history(file))
        recorded = [note["text"]["trigger"] for note in notes if "text" in note]
        triggers = filter(None, [self.trigger, *recorded, *self.known_triggers])
        return next((trigger for trigger in triggers if text.startswith(_lead(trigger))), "")


def reviewed(record: Record, file: Path, content: bytes) -> Entry | None:
    """The entry of a sidecar that `review` saved, even if a person has edited it since."""
    entry = record.origin(file, content) or next(iter(record.history(file)), None)
    return entry if entry and "review" in entry.note else None


def _with_trigger(parts: Parts, earlier: str) -> Parts:
    """A sidecar keeps its trigger unless another is given, and never gets it twice."""
    trigger = parts.trigger or earlier
    return replace(parts, trigger=trigger, caption=parts.caption.removeprefix(_lead(trigger)))


def _lead(trigger: str) -> str:
    return f"{trigger}, " if trigger else ""
