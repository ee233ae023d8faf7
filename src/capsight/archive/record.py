"""The record of every change that Capsight makes to a user's files, from which `undo` works.

An entry holds the bytes that were replaced, and digests of the whole file before and after. It is
stored before the file changes. The digests tell whether the change then happened, whether anyone
has changed the file since, and which file it is after a move.
"""

import json
import os
import secrets
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from filelock import FileLock

from capsight.archive.changes import Change, digest, refuse_read_only, replace_unchanged
from capsight.archive.splices import Splice, inverse, spliced
from capsight.errors import CapsightError
from capsight.io.discovery import is_photo_name
from capsight.io.places import data_folder

VERSION = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE changes (
    id INTEGER PRIMARY KEY, run TEXT, file BLOB, subject BLOB,
    before BLOB, after BLOB, size INTEGER, mtime_ns INTEGER, splices BLOB, note TEXT
);
CREATE INDEX by_file ON changes (file);
CREATE INDEX by_subject ON changes (subject);
CREATE INDEX by_content ON changes (size, after);
CREATE TABLE listings (
    results BLOB, subject BLOB, content BLOB, note TEXT, PRIMARY KEY (results, subject)
);
PRAGMA user_version = {VERSION};
COMMIT;
"""


@dataclass(frozen=True)
class Entry:
    id: int
    run: str
    file: Path
    subject: Path  # What the user named: for a sidecar, its photo.
    before: bytes | None  # None if the change made the file.
    after: bytes
    mtime_ns: int | None  # Before the change.
    splices: bytes
    note: Mapping[str, Any]

    def restored(self, content: bytes) -> bytes:
        """The content before the change, from the content after it."""
        stored = json.loads(zlib.decompress(self.splices))
        old = spliced(content, (Splice(a, b, text.encode("latin-1")) for a, b, text in stored))
        if digest(old) != self.before:
            raise CapsightError(f"{self.file}: its entry in the undo record is damaged")
        return old


class Record:
    def __init__(
        self, database: sqlite3.Connection, lock: AbstractContextManager[object], dry_run: bool
    ) -> None:
        self._database, self._run, self.dry_run = database, secrets.token_hex(8), dry_run
        self.lock = lock  # Held from reading a file to writing it, so that two runs take turns.

    def write(self, change: Change, subject: Path) -> None:
        refuse_read_only(change.file)
        if self.dry_run:
            return
        mtime_ns = None if change.old is None else change.file.stat().st_mtime_ns
        back = inverse(change.old or b"", change.splices)
        splices = json.dumps([(start, end, old.decode("latin-1")) for start, end, old in back])
        row = (
            *(self._run, bytes(change.file.resolve()), bytes(named(subject))),
            *(digest(change.old), digest(change.new), len(change.new), mtime_ns),
            *(zlib.compress(splices.encode()), json.dumps(change.note)),
        )

        def store() -> None:
            self._execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)

        kept_time = mtime_ns if change.keep_time else None
        replace_unchanged(change.file, change.old, change.new, kept_time, store)

    def forget(self, entry: Entry) -> None:
        """With the file's later entries, which were undone too or never happened."""
        self._execute("DELETE FROM changes WHERE file = ? AND id >= ?", bytes(entry.file), entry.id)

    def history(self, file: Path) -> list[Entry]:
        """The latest first."""
        return self._entries("file = ?", bytes(file.resolve()))

    def moved(self, file: Path, content: bytes) -> Entry | None:
        """The change that gave this content to a file that is now gone, if that is not in doubt."""
        entries = self._entries("size = ? AND after = ?", len(content), digest(content))
        gone = [entry for entry in entries if _has_left(entry)]
        shared = [_shared_ending(file, entry.file) for entry in gone]
        most = max(shared, default=0)
        nearest = [entry for entry, count in zip(gone, shared, strict=True) if count == most]
        latest = {entry.file: entry.before for entry in reversed(nearest)}
        return nearest[0] if len(set(latest.values())) == 1 else None

    def origin(self, file: Path, content: bytes) -> Entry | None:
        """The change that left the file as it is."""
        found = digest(content)
        own = (entry for entry in self.history(file) if entry.after == found)
        return next(own, None) or self.moved(file, content)

    def files_under(self, path: Path) -> list[Path]:
        """Those changed at or below the path, or for the sake of a file there."""
        found = set()
        for column, name in (("file", path.resolve()), ("subject", named(path))):
            inside = bytes(name).rstrip(os.sep.encode()) + os.sep.encode()
            after = inside[:-1] + bytes([inside[-1] + 1])
            query = f"SELECT file FROM changes WHERE {column} = ? OR {column} > ? AND {column} < ?"
            found |= {
                file for (file,) in self._database.execute(query, (bytes(name), inside, after))
            }
        return [Path(os.fsdecode(file)) for file in sorted(found)]

    def has_size(self, size: int) -> bool:
        """A test for a moved file that needs no look at its content."""
        query = "SELECT 1 FROM changes WHERE size = ? LIMIT 1"
        return bool(self._database.execute(query, (size,)).fetchone())

    def add_listing(self, results: Path, subject: Path, content: bytes, note: object) -> None:
        """Notes that a results file shows this content, so that its row may correct it."""
        row = bytes(results.resolve()), bytes(named(subject)), digest(content), json.dumps(note)
        self._execute("INSERT OR REPLACE INTO listings VALUES (?, ?, ?, ?)", *row)

    def listing(self, results: Path, subject: Path, content: bytes) -> Any:
        query = "SELECT note FROM listings WHERE results = ? AND subject = ? AND content = ?"
        key = bytes(results.resolve()), bytes(named(subject)), digest(content)
        row = self._database.execute(query, key).fetchone()
        return row and json.loads(row[0])

    def _execute(self, statement: str, *values: object) -> None:
        if not self.dry_run:
            self._database.execute(statement, values)

    def _entries(self, condition: str, *values: object) -> list[Entry]:
        query = f"SELECT * FROM changes WHERE {condition} ORDER BY id DESC"
        return [_entry(*row) for row in self._database.execute(query, values)]


@contextmanager
def open_record(dry_run: bool = False) -> Iterator[Record]:
    """For one run. A dry run reads the record, and changes neither it nor any file."""
    file = data_folder() / "undo.sqlite"
    if dry_run and not file.exists():
        with no_record() as record:
            yield record
        return
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(file.with_suffix(".lock"))
    try:
        with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as database:
            with lock:
                _prepare(database, file)
            yield Record(database, lock, dry_run)
    except sqlite3.Error as error:
        message = f"{file}: {error}. Nothing is changed without this record for `undo`."
        raise CapsightError(f"{message} CAPSIGHT_DATA names another folder for it.") from error


@contextmanager
def no_record() -> Iterator[Record]:
    """For a run that writes to no photo, and so needs no data folder."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(_SCHEMA)
        yield Record(database, nullcontext(), dry_run=True)


def named(path: Path) -> Path:
    """The absolute path, in which a link to a file stays itself."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _prepare(database: sqlite3.Connection, file: Path) -> None:
    [(version,)] = database.execute("PRAGMA user_version")
    if version == 0:
        database.executescript(_SCHEMA)
    elif version != VERSION:
        raise CapsightError(f"{file} has format version {version}. Upgrade Capsight to use it.")
    database.execute("PRAGMA synchronous = FULL")  # The entry must outlast a power cut.


def _has_left(entry: Entry) -> bool:
    """Another photo may have taken its name. Other text under its name is more likely an edit."""
    if not entry.file.exists():
        return True
    return is_photo_name(entry.file.name) and digest(entry.file.read_bytes()) != entry.after


def _shared_ending(one: Path, other: Path) -> int:
    """How many names at their ends two paths have in common."""
    pairs = zip(reversed(one.resolve().parts), reversed(other.parts), strict=False)
    return len(list(takewhile(lambda names: names[0] == names[1], pairs)))


def _entry(id: int, run: str, file: bytes, subject: bytes, *rest: Any) -> Entry:
    before, after, _, mtime_ns, splices, note = rest
    paths = Path(os.fsdecode(file)), Path(os.fsdecode(subject))
    return Entry(id, run, *paths, before, after, mtime_ns, splices, json.loads(note))
