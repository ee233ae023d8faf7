"""The words and the date that a photo and its sidecars hold."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL.ExifTags import Base

from capsight.archive import formats
from capsight.archive.formats.blocks import Blocks, Unsupported
from capsight.archive.search.dates import capture_time, file_time
from capsight.archive.xmp.holdings import Holdings
from capsight.archive.xmp.packet import Packet
from capsight.archive.xmp.properties import Item, Property
from capsight.errors import CapsightError
from capsight.io.text import read_head

log = logging.getLogger(__name__)

SIDECAR_SUFFIXES = (".xmp", ".txt", ".caption", ".tags")
_TEXTS = (Property.TITLE, Property.HEADLINE, Property.EXTENDED_DESCRIPTION, Property.ALT_TEXT)
_KEYWORDS = (Property.SUBJECT, Property.HIERARCHICAL_SUBJECT, Property.TAGS_LIST)


class Metadata(NamedTuple):
    written: list[str]  # By a person, as far as can be told.
    generated: list[str]  # By Capsight.
    taken: int
    is_dated: bool  # Whether a camera or a person gave that time.


class Sidecars:
    """Those among a folder's file names: photo.txt or photo.jpg.txt, for photo.jpg."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for name in names:
            if name.lower().endswith(SIDECAR_SUFFIXES):
                self._by_stem[name.rpartition(".")[0]].append(name)

    def of(self, photo: str) -> tuple[str, ...]:
        stems = photo, photo.rpartition(".")[0]
        return tuple(sorted(name for stem in stems for name in self._by_stem.get(stem, ())))


def sidecars_beside(photo: Path) -> tuple[str, ...]:
    """For one photo, where listing its whole folder would cost too much."""
    suffixes = *SIDECAR_SUFFIXES, *map(str.upper, SIDECAR_SUFFIXES)
    names = {stem + suffix for stem in (photo.name, photo.stem) for suffix in suffixes}
    found = []
    for name in names:
        with suppress(OSError):  # Such as a name that is too long.
            found += [name] if photo.with_name(name).exists() else []
    return tuple(sorted(found))


def read_metadata(photo: Path, sidecars: Sequence[str]) -> Metadata:
    """What cannot be read is left out with a warning, since the photo can still be found."""
    texts, packets = [], {}
    for file in filter(Path.is_file, map(photo.with_name, sidecars)):
        try:
            if file.suffix.lower() == ".xmp":
                packets[file] = Packet(file.read_bytes())
            else:
                texts.append(read_head(file).strip())
        except (CapsightError, OSError, Unsupported) as reason:
            log.warning("%s: its words cannot be searched: %s", file, reason)
    blocks = Blocks()
    try:
        held = Holdings(blocks := formats.read_blocks(photo), packets)
    except Unsupported as reason:
        log.warning("%s: its words cannot be searched: %s", photo, reason)
        held = Holdings(Blocks(exif=blocks.exif), packets)

    items = [item for place in held.places(Property.DESCRIPTION) for item in place]
    items += [Item(text) for field in _TEXTS for text in held.texts(field)]
    ours = list(held.our_keywords or ())
    keywords = [*held.older_keywords, *(text for field in _KEYWORDS for text in held.texts(field))]
    texts += [item.text for item in items if held.is_a_persons(item)]
    texts += [keyword for keyword in keywords if keyword not in ours]
    captions = [item.text for item in items if held.is_ours(item)]
    (texts if held.texts(Property.CORRECTED) else ours).extend(captions)

    # XMP comes first, since that is where a gallery stores a corrected date.
    exif = (tags.get(Base.DateTimeOriginal, b"").decode("latin-1") for tags in blocks.exif)
    taken = capture_time([*held.texts(Property.CAPTURE_DATE), *exif])
    if taken is None:
        return Metadata(texts, ours, file_time(photo.name, photo.stat().st_mtime), False)
    return Metadata(texts, ours, taken, True)
