"""All the photos under review. Every write goes through the undo record, as one run."""

import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TypeVar

from capsight.archive.changes import digest, read_if_there, refuse_read_only, replace_unchanged
from capsight.archive.record import Entry, Record, open_record
from capsight.archive.review.captions import Places, Stored, changes_for, read_stored
from capsight.archive.review.folders import Folders
from capsight.archive.review.photos import Photo, id_of, printable
from capsight.archive.search import Draft
from capsight.archive.text_sidecars import TextSidecar
from capsight.archive.words import Review
from capsight.errors import CapsightError

log = logging.getLogger(__name__)

T = TypeVar("T")


class Conflict(CapsightError):
    """The caption on the disk is not the one that an edit began from."""


@dataclass(frozen=True)
class Selection:
    paths: Sequence[Path]
    exclude: Sequence[str] = ()
    places: Places = Places()  # noqa: RUF009 - With none, each caption stays where it lies.
    extension: str | None = None
    keep_time: bool = False


class Album:
    """Any thread may read `photos`. Whatever changes them goes through `run`."""

    def __init__(self, selection: Selection, record: Record, thread: ThreadPoolExecutor) -> None:
        TextSidecar(record, selection.extension or ".txt")  # It refuses a wrong extension.
        self.selection, self._record, self._thread = selection, record, thread
        self.photos: dict[str, Photo] = {}
        # By the clock, so that they go on rising after a restart.
        self._revisions = count(time.time_ns() // 1000)
        self._usual = Places(sidecar=True)  # For a photo that has no caption yet.

    def run(self, job: Callable[[], T]) -> T:
        """In the one thread that may use the record."""
        return self._thread.submit(job).result()

    def folders(self) -> Folders:
        return Folders(self.selection.paths, self.selection.extension)

    def scan(self, drafts: Mapping[Path, Draft]) -> None:
        """Finds the photos again, and reads those of which a file has changed."""
        folders, found = self.folders(), {}
        for path in folders.photos(self.selection.exclude):
            photo = self.photos.get(key := id_of(path))
            if not photo or photo.error or photo.stamps != folders.stamps(path):
                photo = self._read(path, folders, photo)
            if not photo.draft and path in drafts:
                photo = replace(photo, draft=drafts[path])
            found[key] = photo
        self.photos = found
        used = Counter(p.stored.places for p in found.values() if any(p.stored.places))
        self._usual = used.most_common(1)[0][0] if used else self._usual

    def add_draft(self, key: str, draft: Draft | None, error: str = "") -> None:
        if photo := self.photos.get(key):
            self._publish(replace(photo, draft=draft, error=printable(error)))

    def save(
        self, key: str, version: str, caption: str, mark: Review, folders: Folders
    ) -> list[int]:
        """Returns the record's entries, by which `undo` takes the edit back."""
        with self._editing(key, folders) as photo:
            old, asked = self._stored(photo.path, folders), self.selection.places
            places = next(filter(any, [asked, old.places, self._usual]))
            note = {"mark": mark, **(photo.rating if mark is Review.EDITED else {})}
            sidecar = folders.text_of(photo.path)
            changes = changes_for(photo.path, sidecar, old, places, caption, note)
            # XMP is read again for the plan, so only a later look proves what that replaces.
            now = self._stored(photo.path, folders) if places.xmp else old
            if {old.version, now.version} != {version}:
                raise Conflict(f"The caption of {photo.name} has changed on the disk.")
            for change in changes:
                refuse_read_only(change.file)
            for change in changes:
                keep_time = change.keep_time or self.selection.keep_time or change.new == change.old
                self._record.write(replace(change, keep_time=keep_time), photo.path)
                folders.note(change.file)
                if change.remark:
                    log.warning("%s: %s", change.file, change.remark)
            return [self._record.history(change.file)[0].id for change in changes]

    def undo(self, key: str, steps: Sequence[int], folders: Folders) -> None:
        """Restores the photo's files byte for byte, unless one has changed since those steps."""
        with self._editing(key, folders) as photo:
            folders.confine(photo.path)
            histories = map(self._record.history, folders.files_of(photo.path))
            own = [e for entries in histories for e in entries if "review" in e.note]
            entries = sorted((e for e in own if e.id in steps), key=lambda entry: -entry.id)
            changed = Conflict(f"{photo.name} has changed since, so it was left alone.")
            if len(entries) != len(set(steps)):
                raise changed
            for entry in entries:
                content = read_if_there(entry.file)
                if content is None or entry.after != digest(content):
                    raise changed
                self._restore(entry, content)

    def _restore(self, entry: Entry, content: bytes) -> None:
        refuse_read_only(entry.file)
        if entry.before is None:
            entry.file.unlink()
        else:
            replace_unchanged(entry.file, content, entry.restored(content), entry.mtime_ns)
        self._record.forget(entry)

    @contextmanager
    def _editing(self, key: str, folders: Folders) -> Iterator[Photo]:
        """Whatever comes of it, the photo is then read again."""
        if not (photo := self.photos.get(key)):
            raise CapsightError("That photo is no longer in the folders under review.")
        is_untouched = folders.stamps(photo.path)[0] == photo.stamps[0]
        try:
            with self._record.lock:
                yield photo
        except OSError as error:
            raise CapsightError(f"{error.filename or photo.path}: {error.strerror}") from error
        except sqlite3.Error as error:
            raise CapsightError(f"The record for `undo` cannot be written: {error}") from error
        finally:
            self._publish(self._read(photo.path, folders, photo, is_untouched))

    def _stored(self, path: Path, folders: Folders) -> Stored:
        return read_stored(path, folders, self._record, self.selection.places)

    def _read(
        self, path: Path, folders: Folders, earlier: Photo | None, same_pixels: bool = False
    ) -> Photo:
        stamps, stored, error = folders.stamps(path), Stored(), ""
        try:
            stored = self._stored(path, folders)
        except (CapsightError, OSError) as cause:
            error = printable(cause)
        first, *others = self.selection.paths
        name = printable(path if others or path == first else path.relative_to(first))
        photo = Photo(id_of(path), path, name, stamps, stamps[0], stored, None, error)
        if earlier and (same_pixels or earlier.stamps[0] == stamps[0]):
            photo = replace(photo, picture=earlier.picture, draft=earlier.draft)
        return self._numbered(photo)

    def _numbered(self, photo: Photo) -> Photo:
        return replace(photo, revision=next(self._revisions))

    def _publish(self, photo: Photo) -> None:
        self.photos[photo.id] = self._numbered(photo)


@contextmanager
def open_album(selection: Selection) -> Iterator[Album]:
    with ThreadPoolExecutor(1) as thread:
        stack = ExitStack()
        record = thread.submit(stack.enter_context, open_record()).result()
        try:
            yield Album(selection, record, thread)
        finally:
            thread.submit(stack.close).result()
