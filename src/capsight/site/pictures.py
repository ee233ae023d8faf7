"""The picture behind an image's sources: a file of the site, or a `data:` URL."""

import binascii
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote_to_bytes

from PIL import Image

from capsight.errors import PhotoError
from capsight.io.images import open_photo
from capsight.site import svg
from capsight.site.addresses import find_file, plain
from capsight.site.discovery import Site

MOST_SVG_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Picture:
    """Equal to any other of the same content."""

    digest: bytes
    origin: Path | bytes = field(compare=False)

    def open(self, at_least: int) -> Image.Image:
        with TemporaryDirectory() as folder:
            try:
                file = self._as_photo(Path(folder, "picture"))
            except OSError as error:
                raise PhotoError(error.strerror) from error
            image = open_photo(file, at_least)
            if min(image.size) == 1:
                raise PhotoError('it is one pixel thin; if it is a spacer, give it alt=""')
            return image

    def _as_photo(self, scratch: Path) -> Path:
        if isinstance(content := self.origin, Path):
            with content.open("rb") as file:
                if not _is_xml(head := file.read(256)):
                    return content
                content = head + file.read(MOST_SVG_BYTES)
        if _is_xml(content) and len(content) > MOST_SVG_BYTES:
            raise PhotoError(f"an SVG of more than {MOST_SVG_BYTES // 2**20} MB")
        scratch.write_bytes(svg.drawn(content) if _is_xml(content) else content)
        return scratch


class Pictures:
    """Reads each file once."""

    def __init__(self) -> None:
        self._files: dict[Path, Picture] = {}

    def find(
        self, sources: Sequence[str], page: Path, site: Site, base: str
    ) -> Picture | PhotoError:
        """That of the first source that can be had."""
        errors = []
        for source in sources:
            try:
                if source[:5].lower() == "data:":
                    return _embedded(source)
                return self.of(find_file(plain(source, base), page, site))
            except PhotoError as error:
                errors.append(PhotoError(str(error)))
        return errors[0] if errors else PhotoError("it has no source")

    def of(self, file: Path) -> Picture:
        if file not in self._files:
            try:
                with file.open("rb") as content:
                    self._files[file] = Picture(
                        hashlib.file_digest(content, "sha256").digest(), file
                    )
            except OSError as error:
                raise PhotoError(error.strerror) from error
        return self._files[file]


def _embedded(url: str) -> Picture:
    header, _, data = url.partition(",")
    content = unquote_to_bytes(data.encode(errors="replace"))
    if header.lower().endswith(";base64"):
        try:
            content = binascii.a2b_base64(content + b"==")
        except binascii.Error as error:
            raise PhotoError("its base64 is damaged") from error
    return Picture(hashlib.sha256(content).digest(), content)


def _is_xml(content: bytes) -> bool:
    return content[:256].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")
