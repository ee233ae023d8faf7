"""Writes that leave either the old file or the whole new one, whenever they are stopped."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from capsight.errors import CapsightError

DRAFT_PATTERN = ".capsight-*.tmp"


@contextmanager
def replacing(
    path: Path, mtime_ns: int | None = None, confirm: Callable[[], None] | None = None
) -> Iterator[Path]:
    """Yields a draft to write, which takes the place of `path` if the block ends well.

    `confirm` runs at the last moment before that, and may raise to prevent it.
    """
    target = path.resolve()  # Write through a link, not over it.
    draft = target.with_name(DRAFT_PATTERN.replace("*", secrets.token_hex(8)))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            _inherit(target, draft)
        if mtime_ns is not None:
            os.utime(draft, ns=(draft.stat().st_atime_ns, mtime_ns))
        if confirm:
            confirm()
        draft.replace(target)
    except OSError as error:
        raise CapsightError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        if draft.exists():
            draft.unlink()


def _inherit(old: Path, new: Path) -> None:
    """Takes over the mode, the extended attributes and, where that is allowed, the owner."""
    if hasattr(os, "chown"):
        with suppress(PermissionError):
            os.chown(new, old.stat().st_uid, old.stat().st_gid)
    shutil.copystat(old, new)
    new.touch()  # Photo managers and backups notice a change by its time.


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def refuse_existing(path: Path | None, overwrite: bool) -> None:
    if path and path.exists() and not overwrite:
        raise CapsightError(f"{path} exists. Choose another name, or pass --overwrite.")
