"""Writes XMP into a photo where nothing else changes by it, and otherwise into a sidecar."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from capsight.archive import formats
from capsight.archive.changes import Change, read_if_there
from capsight.archive.destinations import Plan
from capsight.archive.formats.blocks import NO_CONTAINER, SIGNED, Unsupported
from capsight.archive.words import Replacing, Words
from capsight.archive.xmp import fields
from capsight.archive.xmp.editing import note_of, packet_of, splices_for
from capsight.archive.xmp.holdings import Holdings
from capsight.archive.xmp.packet import Packet
from capsight.archive.xmp.properties import Property
from capsight.errors import CapsightError
from capsight.io.discovery import RAW_SUFFIXES, is_photo_name

_EMBEDDING_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp")
_LIGHTROOM_SUFFIXES = RAW_SUFFIXES - {".dng"}
_LIGHTROOM_IGNORES = "Lightroom reads no sidecar of this format, only of a camera maker's RAW"


@dataclass(frozen=True)
class Xmp:
    # With a naming habit the photo is left alone. digiKam has photo.jpg.xmp, Lightroom photo.xmp.
    habit: Literal["digikam", "lightroom"] | None = None
    replacing: Replacing = Replacing.NOTHING
    adds_keywords: bool = False
    keep_time: bool = False

    def file_of(self, photo: Path) -> Path:
        embeds = not self.habit and photo.suffix.lower() in _EMBEDDING_SUFFIXES
        return photo if embeds else self._sidecar_of(photo)

    def wants(self, photo: Path) -> bool:
        held = holdings_of(photo)
        if not held.captions and not all(map(held.persons, fields.TEXT_FIELDS)):
            return True  # The usual case, which needs no more of the file than its metadata.
        return bool(self.plan(photo, Words("?", () if self.adds_keywords else None)).changes)

    def plan(self, photo: Path, words: Words | None) -> Plan:
        is_left_alone = self.habit or photo.suffix.lower() in RAW_SUFFIXES
        content = None if is_left_alone else formats.read_if_embedding(photo)
        held = holdings_of(photo, content)
        return Plan(self._kept(held), self._changes(photo, content, held, words) if words else [])

    def _kept(self, held: Holdings) -> Words | None:
        caption = next(filter(None, map(held.our_caption, fields.TEXT_FIELDS)), "")
        if all(map(held.persons, fields.TEXT_FIELDS)):
            caption = held.persons(Property.DESCRIPTION)[0].text
        elif not caption or fields.replaces(held, self.replacing):
            return None
        return Words(caption, held.our_keywords)

    def _changes(
        self, photo: Path, content: bytes | None, held: Holdings, words: Words
    ) -> list[Change]:
        sidecar = self._sidecar_of(photo)
        if self.habit:
            is_read = self.habit != "lightroom" or photo.suffix.lower() in _LIGHTROOM_SUFFIXES
            return self._beside(sidecar, held, words, "" if is_read else _LIGHTROOM_IGNORES)
        try:
            inside = self._inside(photo, content, held, words)
        except Unsupported as reason:
            remark = f"A sidecar, since the photo must stay as it is: {reason}"
            return self._beside(sidecar, held, words, remark)
        # Galleries prefer a sidecar, so an earlier caption in one would hide the new one.
        is_ours = sidecar in held.sidecars and held.sidecars[sidecar][Property.OUR_CAPTIONS]
        if is_ours and not _is_a_raw_files(sidecar):
            return inside + self._beside(sidecar, held, words)
        return inside

    def _inside(self, photo: Path, old: bytes | None, held: Holdings, words: Words) -> list[Change]:
        if old is None:
            raise Unsupported(NO_CONTAINER)
        packet = packet_of(old)
        if not (values := fields.changes(held, packet, words, self.replacing, is_sidecar=False)):
            return []
        if packet[Property.PROVENANCE] or _exists(photo.with_suffix(".c2pa")):
            raise Unsupported(SIGNED)  # By a manifest that lies outside it.
        new = packet.updated(values)
        keep_time = self.keep_time or not held.has_capture_date
        return [Change(photo, old, splices_for(old, new), note_of(packet, new), keep_time)]

    def _beside(self, file: Path, held: Holdings, words: Words, remark: str = "") -> list[Change]:
        old = read_if_there(file)
        with _leaving_alone(file):
            packet = Packet(old or b"")
            start = packet if old else fields.new_sidecar(held)
            values = fields.changes(held, start, words, self.replacing, is_sidecar=True)
            if not values and not (self.habit and not old and held.captions):
                return []
            new = start.updated(values)
        splices, note = splices_for(old, new), note_of(packet, new)
        return [Change(file, old, splices, note, self.keep_time, "" if old else remark)]

    def _sidecar_of(self, photo: Path) -> Path:
        """One that exists comes first, since galleries read only one. Lightroom knows one name."""
        names = sidecar_names(photo)
        if self.habit == "lightroom":
            names = [name for name in names if name.stem == photo.stem]
        return next(filter(_exists, names), names[0])


def sidecar_names(photo: Path) -> list[Path]:
    """In the order in which Immich looks for them."""
    stems = (photo.name, photo.stem)
    return [photo.with_name(stem + suffix) for stem in stems for suffix in (".xmp", ".XMP")]


def _is_a_raw_files(sidecar: Path) -> bool:
    """A camera that stores RAW and JPEG gives both one name, and photo.xmp is then the RAW's."""
    suffixes = (*RAW_SUFFIXES, *map(str.upper, RAW_SUFFIXES))
    is_short = not is_photo_name(sidecar.stem)
    return is_short and any(_exists(sidecar.with_suffix(suffix)) for suffix in suffixes)


def _exists(file: Path) -> bool:
    return os.path.exists(file)  # noqa: PTH110 - `Path.exists` raises on a name that is too long.


def holdings_of(photo: Path, content: bytes | None = None) -> Holdings:
    sidecars = {}
    for file in filter(_exists, sidecar_names(photo)):
        with _leaving_alone(file):
            sidecars[file] = Packet(file.read_bytes())
    with _leaving_alone(photo):
        blocks = formats.read_blocks(photo) if content is None else formats.blocks_of(content)
        return Holdings(blocks, sidecars)


@contextmanager
def _leaving_alone(file: Path) -> Iterator[None]:
    try:
        yield
    except Unsupported as reason:
        message = f"{file}: {reason}, and writing could lose or hide its words. It was left alone."
        raise CapsightError(message) from reason
