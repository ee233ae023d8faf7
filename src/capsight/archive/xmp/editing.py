"""Changes properties in a photo or a sidecar, and takes such a change back."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from capsight.archive import formats
from capsight.archive.changes import whole
from capsight.archive.formats.blocks import Unsupported
from capsight.archive.splices import Splice, spliced
from capsight.archive.xmp.packet import Packet
from capsight.archive.xmp.properties import Item, Property


def packet_of(content: bytes) -> Packet:
    """Of a JPEG, PNG or WebP, or of a sidecar."""
    container = formats.container_of(content)
    return Packet(next(iter(container.blocks(content).xmp), b"") if container else content)


def splices_for(content: bytes | None, packet: Packet) -> list[Splice]:
    if content and formats.container_of(content):
        return formats.embed(content, packet.content)
    return whole(content, packet.content)


def note_of(old: Packet, new: Packet) -> dict[str, Any]:
    """Each changed property's items before and after, for the undo record."""
    return {"xmp": {_key(p): [old[p], new[p]] for p in Property if old[p] != new[p]}}


def taken_back(content: bytes, note: Mapping[str, Any]) -> bytes | None:
    """For a file that was changed since. None unless all that we wrote is still as we wrote it."""
    noted = {p: note["xmp"][_key(p)] for p in Property if _key(p) in note.get("xmp", ())}
    before, after = ({p: [Item(*i) for i in v[side]] for p, v in noted.items()} for side in (0, 1))
    with suppress(Unsupported):
        packet = packet_of(content) if noted else None
        if packet and all(packet[p] == items for p, items in after.items()):
            return spliced(content, splices_for(content, packet.updated(before)))
    return None


def _key(known: Property) -> str:
    return f"{known.prefix}:{known.local_name}"
