"""Takes recorded changes back, latest first, as far as nobody has changed a file since."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cache
from pathlib import Path

from capsight.archive.changes import digest, refuse_read_only, replace_unchanged
from capsight.archive.record import Entry, Record
from capsight.archive.xmp.editing import taken_back
from capsight.io.discovery import find_files, is_photo_name


class Outcome(Enum):
    NOTHING_RECORDED = auto()
    UNDONE = auto()
    CHANGED_SINCE = auto()


def changed_files(record: Record, paths: Iterable[Path]) -> list[Path]:
    """The files at these paths that may have been changed, there or before they were moved."""
    siblings = cache(_sidecars_by_stem)
    found: list[Path] = []
    for path in paths:
        if path.is_dir():
            near = find_files(path)
        else:
            near = [path, *siblings(path.parent)[path.stem], *siblings(path.parent)[path.name]]
        found += filter(Path.is_file, record.files_under(path))
        found += (f.resolve() for f in near if f.is_file() and record.has_size(f.stat().st_size))
    return list(dict.fromkeys(found))


def last_run(record: Record, files: Iterable[Path]) -> str | None:
    entries = (next(_entries(record, file, file.read_bytes()), None) for file in files)
    latest = max(filter(None, entries), key=lambda entry: entry.id, default=None)
    return latest.run if latest else None


def undo(record: Record, file: Path, run: str | None = None) -> Outcome:
    """All the changes to the file, or only those of one run."""
    outcome, seen = Outcome.NOTHING_RECORDED, set()
    with record.lock:
        content = file.read_bytes()
        while entry := next((e for e in _entries(record, file, content) if e.id not in seen), None):
            if run and entry.run != run:
                break
            seen.add(entry.id)
            if entry.after != digest(content):
                if (old := taken_back(content, entry.note)) is None:
                    return outcome if outcome is Outcome.UNDONE else Outcome.CHANGED_SINCE
                mtime_ns: int | None = file.stat().st_mtime_ns
            else:
                old, mtime_ns = entry.before and entry.restored(content), entry.mtime_ns
            _restore(record, file, content, old, mtime_ns)
            if entry.file == file:  # The file that a moved one stems from may come back.
                record.forget(entry)
            outcome = Outcome.UNDONE
            if old is None:
                break
            content = old
    return outcome


def _entries(record: Record, file: Path, content: bytes) -> Iterator[Entry]:
    """The changes that may come next, the likeliest first."""
    found, history = digest(content), record.history(file)
    yield from (entry for entry in history if entry.after == found)
    if moved := record.moved(file, content):
        yield moved
    # An entry whose start the file still has was stopped by a kill, or is undone already.
    if not any(entry.before == found for entry in history[-1:]):
        yield from (entry for entry in history if entry.before != found)


def _restore(
    record: Record, file: Path, content: bytes, old: bytes | None, mtime_ns: int | None
) -> None:
    refuse_read_only(file)
    if record.dry_run:
        return
    if old is None:
        file.unlink()
    else:
        replace_unchanged(file, content, old, mtime_ns)


def _sidecars_by_stem(folder: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for file in folder.iterdir() if folder.is_dir() else ():
        if not is_photo_name(file.name):
            found[file.stem].append(file)
    return found
