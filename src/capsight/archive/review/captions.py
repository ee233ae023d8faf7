"""Reads the caption that a photo has on the disk, and plans the changes that replace it."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from capsight.archive.changes import Change, whole
from capsight.archive.record import Record
from capsight.archive.review.folders import Folders
from capsight.archive.text_sidecars import Parts
from capsight.archive.words import Replacing, Review, Words
from capsight.archive.xmp.destination import Xmp, holdings_of
from capsight.archive.xmp.fields import TEXT_FIELDS
from capsight.archive.xmp.holdings import Holdings
from capsight.archive.xmp.properties import Property
from capsight.errors import CapsightError

MOST_CHARACTERS = 20_000
_BOM = "\ufeff"


class Places(NamedTuple):
    """Where a caption lies, or is to go."""

    sidecar: bool = False
    xmp: Literal["embedded", "digikam", "lightroom"] | None = None


@dataclass(frozen=True)
class Stored:
    content: bytes | None = None  # The text sidecar's.
    text: str = ""
    in_xmp: str = ""
    places: Places = Places()  # noqa: RUF009 - It is immutable.
    caption: str = ""  # The one of the two that is shown.
    is_capsights: bool = False  # Capsight wrote it, so a model may say the same again.
    review: Review | None = None
    note: Mapping[str, Any] | None = None  # What `review` noted when it last saved.

    @property
    def version(self) -> str:
        """An edit names the version that it began from, so that it replaces no other."""
        state = repr((self.content, self.in_xmp, self.review)).encode()
        return hashlib.blake2b(state, digest_size=8).hexdigest()


def read_stored(photo: Path, folders: Folders, record: Record, asked: Places) -> Stored:
    folders.confine(photo)
    file = folders.text_of(photo)
    content, text = _read_sidecar(file)
    entry = record.origin(file, content) if content and record.has_size(len(content)) else None
    note = entry.note.get("review") if entry else None
    held = _holdings(photo, is_needed=bool(asked.xmp))
    in_xmp, mark, place = _read_xmp(photo, held) if held else ("", None, None)
    if text and in_xmp not in " ".join(text.split()):
        place = None  # It is another caption, which the user does not see and so cannot mean.
    places = Places(bool(text or note), place)
    stored = Stored(content, text, in_xmp, places, is_capsights=bool(entry or place))
    only_xmp = asked.xmp and not asked.sidecar
    if stored.places.sidecar and not (only_xmp and in_xmp):
        if not note or only_xmp:
            return replace(stored, caption=text)
        return replace(stored, caption=text, review=Review(note["mark"]), note=note)
    if asked.sidecar and not asked.xmp:
        return replace(stored, caption=in_xmp)
    files = folders.files_of(photo) if mark is Review.EDITED else []
    notes = (entry.note.get("review") for file in files for entry in record.history(file)[:1])
    return replace(stored, caption=in_xmp, review=mark, note=next(filter(None, notes), None))


def changes_for(
    photo: Path, sidecar: Path, old: Stored, places: Places, caption: str, note: Mapping[str, Any]
) -> list[Change]:
    changes = []
    if places.sidecar:
        new = _as_sidecar(caption, old)
        parts = {"text": asdict(Parts(caption=caption, is_correction=True))}
        # An accepted caption is written again as it is, so that the record knows of it.
        changes.append(Change(sidecar, old.content, whole(old.content, new), parts))
    if places.xmp:
        text = _part_for_xmp(caption, old) if places.sidecar else caption
        if not text and not places.sidecar:
            raise CapsightError(f"{photo}: XMP holds no empty caption. Write one, or undo.")
        xmp = Xmp(None if places.xmp == "embedded" else places.xmp, Replacing.ALL)
        plan = xmp.plan(photo, Words(text, review=Review(note["mark"])) if text else None)
        if plan.kept and text.split() != plan.kept.caption.split() and not places.sidecar:
            raise CapsightError(
                f"{photo} has a person's alt text and description from another program, which "
                "stay. Start `review` with --sidecar to save a caption beside it."
            )
        changes += plan.changes
    return [replace(change, note={**change.note, "review": note}) for change in changes]


def _read_sidecar(file: Path) -> tuple[bytes | None, str]:
    too_long = CapsightError(f"{file} has over {MOST_CHARACTERS:,} characters, so it is no caption")
    if not file.exists():
        return None, ""
    if file.stat().st_size > 4 * MOST_CHARACTERS:
        raise too_long
    content = file.read_bytes()
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError as error:
        raise CapsightError(f"{file}: not UTF-8 text. Save it again as UTF-8.") from error
    if len(text) > MOST_CHARACTERS:
        raise too_long
    return content, text


def _as_sidecar(caption: str, old: Stored) -> bytes:
    """With the byte order mark and the line ends that the file has."""
    if old.content and caption == old.text:
        return old.content
    was = (old.content or b"").decode()
    newline = "\r\n" if "\r\n" in was else "\n"
    end = newline if was.endswith("\n") or not (caption and old.text) else ""
    return (_BOM * was.startswith(_BOM) + caption.replace("\n", newline) + end).encode()


def _holdings(photo: Path, is_needed: bool) -> Holdings | None:
    """Damaged XMP does not stand in the way of a text sidecar."""
    try:
        return holdings_of(photo)
    except CapsightError:
        if is_needed:
            raise
        return None


def _read_xmp(
    photo: Path, held: Holdings
) -> tuple[str, Review | None, Literal["embedded", "digikam", "lightroom"] | None]:
    if not (caption := next(filter(None, map(held.our_caption, TEXT_FIELDS)), "")):
        if all(map(held.persons, TEXT_FIELDS)):
            return held.persons(Property.ALT_TEXT)[0].text.strip(), Review.CHECKED, None
        return "", None, None
    marks = [item.text.strip() for item in held.items(Property.REVIEWED)]
    mark = next((known for known in Review if known.value in marks), None)
    if held.embeds_caption:
        return caption, mark, "embedded"
    is_short = all(file.stem == photo.stem for file in held.sidecars)
    return caption, mark, "lightroom" if is_short else "digikam"


def _part_for_xmp(caption: str, old: Stored) -> str:
    """A sidecar has a trigger word before the caption and tags after it, which are no alt text."""
    if not old.in_xmp:
        return caption
    if re.search(rf"(^|,\s*){re.escape(old.in_xmp)}(,|$)", caption):
        return old.in_xmp
    before, found, after = old.text.partition(old.in_xmp)
    return caption.removeprefix(before).removesuffix(after) if found else caption
