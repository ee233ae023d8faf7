"""Whether the bytes after a JPEG's end marker may move.

Most may: motion photos and Samsung's SEFT count from the file's end, and MPF is mended. But some
maker notes hold the position of a preview there, each in a layout of its own.
"""

import re
import struct
from collections.abc import Mapping

from PIL.ExifTags import Base

from capsight.archive.formats import tiff

# AFCP, Samsung's Sound & Shot, and its second kind of motion photo, count from the file's start.
_ABSOLUTE_INDEX = re.compile(rb"AXS[!*]|QDIOBS|MotionPhoto_Datampv2")
_INDEX_BYTES = 4096
# These point into the middle of the trailer, where no search below would find them.
_POINTING_MAKERS = re.compile(rb"SONY|LEICA|HASSELBLAD", re.IGNORECASE)
# A JPEG's start from its second byte, since Minolta overwrites the first.
_PREVIEW = re.compile(rb"\xd8\xff[\xc0\xc4\xdb\xe0-\xef\xfe]")


def is_pinned(content: bytes, start: int, exif: Mapping[int, bytes]) -> bool:
    """For the trailer from `start` on. `exif` has each EXIF block under its position."""
    trailer = content[start:]
    if not trailer.strip(b"\0\xff"):
        return False
    if _ABSOLUTE_INDEX.search(trailer[-_INDEX_BYTES:]):
        return True
    targets = [start, *(start + match.start() - 1 for match in _PREVIEW.finditer(trailer))]
    return any(_points_at(targets, block, position) for position, block in exif.items())


def _points_at(targets: list[int], exif: bytes, position: int) -> bool:
    """Whether any four bytes, as an offset from the file, the block or the maker note, hit one."""
    places, bases = tiff.places(exif), [0, position]
    if note := places.get(Base.MakerNote):
        if _POINTING_MAKERS.match(exif[places.get(Base.Make, slice(0))]):
            return True
        bases.append(position + note.start)
    offsets = {target - base for target in targets for base in bases}
    # The maker note's alignment and byte order need not be the block's.
    return any(
        offsets.intersection(struct.unpack_from(f"{order}{(len(exif) - at) // 4}I", exif, at))
        for at in range(min(4, len(exif)))
        for order in "<>"
    )
