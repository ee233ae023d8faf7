"""Writes each caption wherever it is wanted: to a text file beside its photo, or as XMP."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from capsight.archive.changes import Change
from capsight.archive.record import Record
from capsight.archive.words import Words
from capsight.errors import CapsightError

log = logging.getLogger(__name__)

MOST_REPEATS = 10  # Of one remark. The rest are counted.


class Plan(NamedTuple):
    kept: Words | None  # The caption that is there, if it stays.
    changes: list[Change]


class Destination(Protocol):
    def file_of(self, photo: Path) -> Path:
        """Photos for which this is the same share one caption."""

    def wants(self, photo: Path) -> bool:
        """False if no caption could change anything."""

    def plan(self, photo: Path, words: Words | None) -> Plan:
        """Without words, nothing changes."""


class Destinations:
    def __init__(
        self, destinations: Sequence[Destination], photos: Sequence[Path], record: Record
    ) -> None:
        self._destinations, self._record = destinations, record
        self._displaced: set[tuple[int, Path]] = set()
        self._remarks: Counter[str] = Counter()
        for index, destination in enumerate(destinations):
            owners: dict[Path, Path] = {}
            for photo in filter(lambda path: path.name, photos):
                file = destination.file_of(photo.absolute())
                if (owner := owners.setdefault(file, photo)).absolute() != photo.absolute():
                    self._displaced.add((index, photo))
                    log.warning(
                        "%s and %s share %s, which is for the first", owner, photo, file.name
                    )

    def __bool__(self) -> bool:
        return bool(self._destinations)

    def any_wants(self, photo: Path) -> bool:
        try:
            return any(destination.wants(photo) for destination in self._of(photo))
        except (CapsightError, OSError):
            return True  # It is tried, and then reported with its cause.

    def write(self, photo: Path, words: Words | None) -> Words | None:
        """Writes the words, if there are any. Returns a caption that was kept in their place.

        Raises CapsightError if a destination failed, once the others are written.
        """
        kept, failure = None, None
        with self._record.lock:
            for destination in self._of(photo):
                try:
                    plan = destination.plan(photo, words)
                    kept = kept or plan.kept
                    for change in plan.changes:
                        self._record.write(change, photo)
                        self._announce(change)
                except OSError as error:
                    failure = CapsightError(f"{error.filename or photo}: {error.strerror}")
                except CapsightError as error:
                    failure = error
        if failure:
            raise failure
        return kept

    def report(self) -> None:
        for remark, count in self._remarks.items():
            if count > MOST_REPEATS:
                log.warning("%d more files: %s", count - MOST_REPEATS, remark)

    def _of(self, photo: Path) -> list[Destination]:
        if self and not photo.is_file():  # A photo that is gone gets no sidecar.
            raise CapsightError(f"{photo}: no such file")
        return [d for i, d in enumerate(self._destinations) if (i, photo) not in self._displaced]

    def _announce(self, change: Change) -> None:
        if self._record.dry_run:
            log.info("Would write %s", change.file)
        if change.remark:
            self._remarks[change.remark] += 1
            if self._remarks[change.remark] <= MOST_REPEATS:
                log.warning("%s: %s", change.file, change.remark)
