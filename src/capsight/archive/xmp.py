"""Captions and keywords in XMP, inside a photo or beside it, through Exiv2.

Capsight notes what it wrote in a namespace of its own. Any other text is a person's, and stays.
"""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from capsight.errors import CapsightError
from capsight.io.discovery import RAW_SUFFIXES
from capsight.io.extras import import_extra

ALT_TEXT, DESCRIPTION = "Xmp.iptc.AltTextAccessibility", "Xmp.dc.description"
KEYWORDS, WRITTEN, CORRECTED = "Xmp.dc.subject", "Xmp.capsight.Caption", "Xmp.capsight.Corrected"
NAMESPACE = "urn:capsight:xmp:1/"  # The 1 is the format's version.
MOST_ALT_TEXT = 250
_EMBEDDING_TYPES = ("image/jpeg", "image/png", "image/webp", "image/tiff")
_CAMERA_FILLER = re.compile(
    r"|default|[A-Z ]*DIGITAL (STILL )?CAMERA|SONY DSC|DCIM[\\/].*|SAMSUNG( CSC)?"
)


@cache
def exiv2() -> ModuleType:
    module = import_extra("exiv2", "xmp", "Writing XMP")
    module.LogMsg.setLevel(module.LogMsg.Level.mute)
    module.XmpProperties.registerNs(NAMESPACE, "capsight")
    return module


@dataclass
class Metadata:
    """The XMP of one photo, and the file that holds it."""

    file: Path
    _image: Any  # In memory: the photo, or a blank that carries a sidecar's packet.
    _is_sidecar: bool
    _described_elsewhere: bool  # By a person, in the photo. Ours would hide that description.

    @classmethod
    def open(cls, photo: Path, sidecar: Path, embed: bool) -> "Metadata":
        """In the photo itself if `embed` is set and its format can take XMP."""
        library = exiv2()
        image = None if photo.suffix.lower() in RAW_SUFFIXES else _read(photo.read_bytes())
        described = image is not None and _has_older_description(image)
        if embed and image is not None and image.mimeType() in _EMBEDDING_TYPES:
            if image.xmpPacket().strip():
                _load_packet(_blank(library), image.xmpPacket(), photo)
            return cls(photo, image, False, described)
        described |= image is not None and _is_a_persons(image.xmpData(), DESCRIPTION)
        carrier = _blank(library)
        if sidecar.exists() and (packet := sidecar.read_bytes().strip()):
            _load_packet(carrier, packet, sidecar)
        return cls(sidecar, carrier, True, described)

    def fields_to_write(self, replace: bool, corrected: bool) -> list[str]:
        """Empty fields, and with `replace` our own. Only a correction replaces a correction."""
        xmp = self._image.xmpData()
        replace = corrected or (replace and CORRECTED not in xmp)
        wanted = [ALT_TEXT] if self._described_elsewhere else [ALT_TEXT, DESCRIPTION]
        return [k for k in wanted if not _text(xmp, k) or (replace and not _is_a_persons(xmp, k))]

    def keywords(self) -> list[str]:
        xmp = self._image.xmpData()
        if KEYWORDS not in xmp:
            return []
        value = xmp[KEYWORDS].value()
        return list(value) if isinstance(value, exiv2().XmpArrayValue) else [str(value)]

    def updated(
        self, caption: str, keywords: Sequence[str], fields: Sequence[str], corrected: bool
    ) -> bytes:
        """The file's new content."""
        library, xmp = exiv2(), self._image.xmpData()
        caption = " ".join(re.sub(r"[\x00-\x1f]", " ", caption).split())  # XML forbids these.
        for key in fields:
            languages = _languages(xmp, key) | {"x-default": _as_stored(caption, key)}
            xmp[key] = library.LangAltValue(languages)
        if fields:
            xmp[WRITTEN] = library.XmpArrayValue([caption], library.TypeId.xmpBag)
            if corrected:
                xmp[CORRECTED] = "True"
        present = self.keywords()
        if new := [word for word in keywords if word.lower() not in map(str.lower, present)]:
            xmp[KEYWORDS] = library.XmpArrayValue(present + new, library.TypeId.xmpBag)
        try:
            self._image.writeMetadata()
        except library.Exiv2Error as error:
            raise CapsightError(f"{self.file}: its XMP cannot be written: {error}") from error
        return self._image.xmpPacket().encode() if self._is_sidecar else bytes(self._image.data())


def _read(content: bytes) -> Any:
    """None for a format that Exiv2 does not know."""
    library = exiv2()
    try:
        image = library.ImageFactory.open(content)
        image.readMetadata()
    except library.Exiv2Error:
        return None
    return image


def _blank(library: ModuleType) -> Any:
    # Exiv2's own sidecar type would rewrite the packet's dates and EXIF copies.
    return library.ImageFactory.create(library.ImageType.png)


def _load_packet(image: Any, packet: str | bytes, source: Path) -> None:
    try:
        image.setXmpPacket(packet if isinstance(packet, str) else packet.decode("utf-8-sig"))
    except (exiv2().Exiv2Error, UnicodeDecodeError, TypeError) as error:
        message = f"{source}: its XMP is damaged, and writing would lose it. It was left alone."
        raise CapsightError(message) from error
    image.writeXmpFromPacket(False)


def _has_older_description(image: Any) -> bool:
    places = (
        (image.exifData(), "Exif.Image.ImageDescription"),
        (image.iptcData(), "Iptc.Application2.Caption"),
    )
    texts = (data[key].toString().strip("\0 ") for data, key in places if key in data)
    return any(not _CAMERA_FILLER.fullmatch(text) for text in texts)


def _languages(xmp: Any, key: str) -> dict[str, str]:
    if key not in xmp:
        return {}
    value = xmp[key].value()
    return dict(value) if isinstance(value, exiv2().LangAltValue) else {"x-default": str(value)}


def _text(xmp: Any, key: str) -> str:
    """In the default language, or else in any."""
    languages = _languages(xmp, key)
    text = (languages.get("x-default") or next(filter(None, languages.values()), "")).strip()
    return "" if _CAMERA_FILLER.fullmatch(text) and WRITTEN not in xmp else text


def _is_a_persons(xmp: Any, key: str) -> bool:
    written = xmp[WRITTEN].toString() if WRITTEN in xmp else ""
    return _text(xmp, key) not in ("", _as_stored(written, key))


def _as_stored(caption: str, key: str) -> str:
    if key != ALT_TEXT or len(caption) <= MOST_ALT_TEXT:
        return caption
    return textwrap.wrap(caption, MOST_ALT_TEXT - 1)[0] + "…"
