"""All the photos under review. Every write goes through the undo record, as one run."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TypeVar

from capsight.archive.record import Record, open_record
from capsight.archive.review.folders import Folders
from capsight.archive.review.photos import Photo, id_of, printable
from capsight.archive.search import Draft
from capsight.archive.store import Places, Store, Stored, StoreOptions
from capsight.archive.store.text import common_triggers
from capsight.archive.words import Rating, Review
from capsight.errors import CapsightError

T = TypeVar("T")

MOST_CHARACTERS = 20_000


@dataclass(frozen=True)
class Selection:
    paths: Sequence[Path]
    exclude: Sequence[str]
    options: StoreOptions  # With no places, each caption stays where it lies.
    draft_settings: str  # See `draft_settings`.


class Album:
    """Any thread may read `photos`. Whatever changes them goes through `run`."""

    def __init__(self, selection: Selection, record: Record, thread: ThreadPoolExecutor) -> None:
        self.selection, self._record, self._thread = selection, record, thread
        self.photos: dict[str, Photo] = {}
        # By the clock, so that they go on rising after a restart.
        self._revisions = count(time.time_ns() // 1000)
        self._usual = Places(sidecar=True)  # For a photo that has no caption yet.

    def run(self, job: Callable[[], T]) -> T:
        """One job at a time."""
        return self._thread.submit(job).result()

    def folders(self) -> Folders:
        texts = [photo.stored.text for photo in list(self.photos.values()) if photo.stored.text]
        options = replace(self.selection.options, known_triggers=common_triggers(texts))
        return Folders(self.selection.paths, Store(self._record, options))

    def holds(self, photo: Photo) -> bool:
        """Whether it still lies in the folders, wherever links now lead."""
        return Folders(self.selection.paths, Store(self._record)).holds(photo.path, photo.path)

    def name_of(self, path: Path) -> str:
        first, *others = self.selection.paths
        return str(path if others or path == first else path.relative_to(first))

    def scan(self, drafts: Mapping[Path, Mapping[str, Draft]]) -> None:
        """Finds the photos again, and reads those of which a file has changed."""
        folders, found = self.folders(), {}
        for path in folders.photos(self.selection.exclude):
            photo = self.photos.get(key := id_of(path))
            if not photo or photo.error or photo.stamps != folders.stamps(path):
                photo = self._read(path, folders, photo)
            if kept := drafts.get(path):
                draft = photo.draft or kept.get(self.selection.draft_settings)
                photo = replace(photo, draft=draft, earlier=tuple(kept.values()))
            found[key] = photo
        used = Counter(p.stored.places for p in found.values() if any(p.stored.places))
        self._usual = used.most_common(1)[0][0] if used else self._usual
        self.photos = {key: self._with_files(photo, folders) for key, photo in found.items()}

    def add_draft(
        self, key: str, draft: Draft | None, error: str = "", withheld: Sequence[str] = ()
    ) -> None:
        if photo := self.photos.get(key):
            self._publish(replace(photo, draft=draft, error=printable(error), withheld=withheld))

    def add_rating(self, key: str, text: str, rating: Rating | None) -> None:
        if photo := self.photos.get(key):
            self._publish(replace(photo, verified=(text, rating)))

    def save(
        self, key: str, version: str, text: str, checked: bool, action: str, folders: Folders
    ) -> bool:
        """`action` is any name by which `undo` takes it back. False if it was accepted already."""
        with self._editing(key, folders) as photo:
            now = photo.stored
            if checked and (now.version, now.text, now.review) == (version, text, Review.CHECKED):
                return False
            shown = replace(photo.shown(self.selection.options.trigger), version=version)
            folders.store.edit(photo.path, shown, text, checked, self._places(photo), action)
            return True

    def undo(self, key: str, action: str, folders: Folders) -> bool:
        """Restores the photo's files byte for byte. False if the action had not changed them."""
        with self._editing(key, folders) as photo:
            return folders.store.undo(photo.path, action)

    @contextmanager
    def _editing(self, key: str, folders: Folders) -> Iterator[Photo]:
        """Whatever comes of it, the photo is then read again."""
        if not (photo := self.photos.get(key)):
            raise CapsightError("That photo is no longer in the folders under review.")
        is_untouched = folders.stamps(photo.path)[0] == photo.stamps[0]
        try:
            yield replace(photo, stored=self._stored(photo.path, folders))
        except OSError as error:
            raise CapsightError(f"{error.filename or photo.path}: {error.strerror}") from error
        finally:
            self._publish(
                self._with_files(self._read(photo.path, folders, photo, is_untouched), folders)
            )

    def _places(self, photo: Photo) -> Places:
        return next(filter(any, [self.selection.options.places, photo.stored.places, self._usual]))

    def _with_files(self, photo: Photo, folders: Folders) -> Photo:
        places = self._places(photo)
        if photo.is_foreign:  # Its XMP has no room for an edit.
            places = Places(places.sidecar)
        files = folders.store.targets(photo.path, places)
        return replace(photo, files=tuple(printable(file.name) for file in files))

    def _stored(self, path: Path, folders: Folders) -> Stored:
        folders.confine(path)
        stored = folders.store.read(path)
        if len(stored.text) > MOST_CHARACTERS:
            file = folders.store.sidecar_of(path) if stored.places.sidecar else path
            raise CapsightError(
                f"{file} has over {MOST_CHARACTERS:,} characters, so it is no caption"
            )
        return stored

    def _read(
        self, path: Path, folders: Folders, earlier: Photo | None, same_pixels: bool = False
    ) -> Photo:
        stamps, stored, error = folders.stamps(path), Stored(), ""
        try:
            stored = self._stored(path, folders)
        except (CapsightError, OSError) as cause:
            error = printable(cause)
        name = printable(self.name_of(path))
        photo = Photo(id_of(path), path, name, stamps, stamps[0], stored, error=error)
        if earlier and (same_pixels or earlier.stamps[0] == stamps[0]):
            photo = replace(earlier, stamps=stamps, stored=stored, error=error)
        return self._numbered(photo)

    def _numbered(self, photo: Photo) -> Photo:
        return replace(photo, revision=next(self._revisions))

    def _publish(self, photo: Photo) -> None:
        self.photos[photo.id] = self._numbered(photo)


@contextmanager
def open_album(selection: Selection) -> Iterator[Album]:
    with open_record() as record, ThreadPoolExecutor(1) as thread:
        yield Album(selection, record, thread)
