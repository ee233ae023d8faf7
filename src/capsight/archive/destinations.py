"""Where a caption is written: a text file beside its photo, or XMP."""

import logging
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from capsight.archive.xmp import Metadata, exiv2
from capsight.errors import CapsightError
from capsight.io.atomic import write_atomically
from capsight.io.discovery import is_photo_name
from capsight.io.text import read_text

log = logging.getLogger(__name__)


class Destination(Protocol):
    def file_of(self, photo: Path) -> Path:
        """Photos for which this is the same share one caption."""

    def wants(self, photo: Path) -> bool:
        """False if a caption is there, and stays."""

    def content(
        self, photo: Path, caption: str, keywords: Sequence[str]
    ) -> tuple[Path, bytes] | None:
        """The file to write and its new content, or None if nothing would change."""


@dataclass(frozen=True)
class TextSidecar:
    extension: str = ".txt"
    existing: Literal["keep", "overwrite", "append", "prepend"] = "keep"
    trigger: str = ""

    def __post_init__(self) -> None:
        name = self.file_of(Path("photo.jpg")).name if "/" not in self.extension else ""
        if not name or name.lower().endswith((".", ".xmp")) or is_photo_name(name):
            raise CapsightError(
                f"{self.extension!r} is no extension for a text file. Try .caption."
            )

    def file_of(self, photo: Path) -> Path:
        return photo.with_name(f"{photo.stem}.{self.extension.removeprefix('.')}")

    def wants(self, photo: Path) -> bool:
        file = self.file_of(photo)
        return self.existing != "keep" or not file.exists() or not file.stat().st_size

    def content(
        self, photo: Path, caption: str, keywords: Sequence[str]
    ) -> tuple[Path, bytes] | None:
        file, lead = self.file_of(photo), f"{self.trigger}, " if self.trigger else ""
        joins = self.existing in ("append", "prepend") and file.exists()
        old = read_text(file).strip().removeprefix(lead) if joins else ""
        if caption in old:  # A run that is repeated adds nothing twice.
            return None
        parts = [caption, old] if self.existing == "prepend" else [old, caption]
        return file, f"{lead}{' '.join(filter(None, parts))}\n".encode()


@dataclass(frozen=True)
class Xmp:
    # With a naming habit the photo is left alone. digiKam has photo.jpg.xmp, Lightroom photo.xmp.
    sidecars: Literal["digikam", "lightroom"] | None = None
    replace: bool = False
    corrected: bool = False  # The captions come from a person.
    adds_keywords: bool = False

    def __post_init__(self) -> None:
        exiv2()  # A missing extra is reported before any slow work.

    def file_of(self, photo: Path) -> Path:
        return photo.with_suffix(".xmp") if self.sidecars == "lightroom" else photo

    def wants(self, photo: Path) -> bool:
        metadata = self._open(photo)
        lacks_keywords = self.adds_keywords and not metadata.keywords()
        return lacks_keywords or bool(metadata.fields_to_write(self.replace, self.corrected))

    def content(
        self, photo: Path, caption: str, keywords: Sequence[str]
    ) -> tuple[Path, bytes] | None:
        metadata = self._open(photo)
        fields = metadata.fields_to_write(self.replace, self.corrected)
        return metadata.file, metadata.updated(caption, keywords, fields, self.corrected)

    def _open(self, photo: Path) -> Metadata:
        digikam, lightroom = photo.with_name(f"{photo.name}.xmp"), photo.with_suffix(".xmp")
        # A photo that cannot take XMP gets its sidecar in the habit that it already has.
        follows = self.sidecars is None and lightroom.exists() and not digikam.exists()
        sidecar = lightroom if self.sidecars == "lightroom" or follows else digikam
        return Metadata.open(photo, sidecar, embed=self.sidecars is None)


class Destinations:
    """Writes each caption wherever it is wanted, and counts what was kept."""

    def __init__(
        self, destinations: Sequence[Destination], photos: Sequence[Path], dry_run: bool
    ) -> None:
        self._destinations, self._dry_run = destinations, dry_run
        self._displaced: set[tuple[Destination, Path]] = set()
        self.kept: list[Path] = []
        for destination in destinations:
            owners: dict[Path, Path] = {}
            for photo in filter(lambda path: path.name, photos):
                file = destination.file_of(photo.absolute())
                if (owner := owners.setdefault(file, photo)).absolute() != photo.absolute():
                    self._displaced.add((destination, photo))
                    log.warning(
                        "%s and %s share %s, which is for the first", owner, photo, file.name
                    )

    def __bool__(self) -> bool:
        return bool(self._destinations)

    def any_wants(self, photo: Path) -> bool:
        try:
            wanted = bool(self._wanting(photo))
        except (CapsightError, OSError):
            return True  # It is tried, and then reported with its cause.
        self.kept += [] if wanted or not self else [photo]
        return wanted

    def write(self, photo: Path, caption: str, keywords: Sequence[str]) -> str | None:
        """Returns the cause if it fails."""
        try:
            for destination in self._wanting(photo):
                if change := destination.content(photo, caption, keywords):
                    self._replace(*change)
        except OSError as error:
            return f"{error.filename}: {error.strerror}"
        except CapsightError as error:
            return str(error)
        return None

    def report(self) -> None:
        if self.kept:
            log.warning(
                "Kept the existing captions of %d photos, such as %s", len(self.kept), self.kept[0]
            )

    def _wanting(self, photo: Path) -> list[Destination]:
        photo.stat()  # A photo that is gone gets no sidecar.
        return [
            d for d in self._destinations if (d, photo) not in self._displaced and d.wants(photo)
        ]

    def _replace(self, file: Path, content: bytes) -> None:
        if file.exists() and not file.stat().st_mode & stat.S_IWUSR:
            raise CapsightError(f"{file} is read-only, so it was left alone")
        if self._dry_run:
            log.info("Would write %s", file)
        else:
            write_atomically(file, content)
