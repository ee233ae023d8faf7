"""Files of a Hugging Face repository: downloaded once, checked by content, then found offline."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from pydantic import BaseModel, Field

from capsight.errors import CapsightError, DownloadError
from capsight.io.atomic import write_atomically
from capsight.io.places import cache_folder
from capsight.io.text import read_json

CONFIG, WEIGHTS, PROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"


class Pin(BaseModel):
    """One version of a repository."""

    revision: str | None  # Where to look first. The hashes decide.
    files: dict[str, str] = Field(min_length=1)  # Each one's SHA-256.
    towers: dict[str, str] = {}  # Likewise of the weights under a key prefix, cut out as a file.


@cache
def known_pins() -> dict[str, Pin]:
    """Stored models rely on these, so an entry never changes."""
    return read_json(Path(__file__).with_name("pins.json"), dict[str, Pin], "the table of pins")


def fetch_repository(
    name: str, files: Sequence[str], also_needed: Sequence[str] = (), pin: Pin | None = None
) -> Path:
    """The local folder that holds `files` of `name`, which is a folder or a repository.

    `also_needed` are files that a later call will want, for the advice on working offline.
    """
    pin = pin or known_pins().get(name)
    folder = local_copy(name, files, pin)
    if folder is None and _is_path(name):
        raise CapsightError(
            f"{name}: no such folder. If it has moved, put it at FOLDER/{_supplied_as(name)}/ and "
            "set CAPSIGHT_MODELS=FOLDER."
        )
    if folder is None:
        with offline_advice(name, [*files, *also_needed]):
            folder = _download(name, files, pin)
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise CapsightError(f"{folder} lacks {', '.join(missing)}. Copy it again, whole.")
    if changed := _changed(folder, files, pin):
        remedy = "Delete it to download it again" if _revision_of(folder) else "Supply that one"
        raise CapsightError(
            f"{(folder / changed[0]).resolve()} is not the {changed[0]} of {name} that this model "
            f"was made with: it is damaged, or another version. {remedy}."
        )
    return folder


def local_copy(name: str, files: Sequence[str], pin: Pin | None) -> Path | None:
    """The user's own folder, or else a snapshot in the hub's cache. It uses no network."""
    supplied = os.environ.get("CAPSIGHT_MODELS")
    for folder in [Path(name), *([Path(supplied, _supplied_as(name))] if supplied else [])]:
        if folder.is_dir():
            return folder
    from huggingface_hub import try_to_load_from_cache

    for revision in revisions(pin):
        with suppress(ValueError):  # The name is no repository's.
            found = [try_to_load_from_cache(name, file, revision=revision) for file in files]
            snapshot = Path(str(found[0])).parent
            if all(isinstance(file, str) for file in found) and not _changed(snapshot, files, pin):
                return snapshot
    return None


def pin_of(name: str) -> Pin | None:
    """Of a backbone that has been fetched, to store with a model. A known one needs none."""
    if name in known_pins():
        return None
    folder = fetch_repository(name, [WEIGHTS])
    files = [file for file in (CONFIG, PROCESSOR, WEIGHTS) if (folder / file).is_file()]
    return Pin(revision=_revision_of(folder), files={f: file_hash(folder / f) for f in files})


def pinned(name: str, pin: Pin | None) -> str:
    """The checked folder of a stored model's backbone, or its name if there is no pin."""
    return str(fetch_repository(name, list(pin.files), pin=pin)) if pin else name


def file_hash(file: Path) -> str:
    """SHA-256, remembered until the file changes, since a gigabyte takes seconds."""
    status = file.stat()
    stamp = f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    note = cache_folder() / "hashes-1" / stamp
    with suppress(OSError):
        return note.read_text()
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    if status.st_size > 10**7:
        with suppress(CapsightError):  # A cache that cannot be written only costs time.
            write_atomically(note, digest)
    return digest


@contextmanager
def offline_advice(name: str, files: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except CapsightError:
        raise
    except Exception as error:  # The hub passes on its HTTP client's errors as they come.
        raise DownloadError(
            f"{name} is no folder here, and cannot be downloaded from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network. To work offline, copy "
            f"its {', '.join(files)} into FOLDER/{name}/ and set CAPSIGHT_MODELS=FOLDER."
        ) from error


def _revision_of(folder: Path) -> str | None:
    return folder.name if folder.parent.name == "snapshots" else None


def _is_path(name: str) -> bool:
    return Path(name).is_absolute() or name.startswith(".")


def _supplied_as(name: str) -> str:
    """A backbone that was given as a folder goes by that folder's name, once it has moved."""
    return Path(name).name if _is_path(name) else name


def revisions(pin: Pin | None) -> list[str]:
    """A mirror, or a repository whose history was squashed, has the same files under `main`."""
    return [pin.revision, "main"] if pin and pin.revision else ["main"]


def _download(name: str, files: Sequence[str], pin: Pin | None) -> Path:
    from huggingface_hub import hf_hub_download

    def snapshot(revision: str) -> Path:
        return Path([hf_hub_download(name, file, revision=revision) for file in files][-1]).parent

    *preferred, last = revisions(pin)
    for revision in preferred:
        with suppress(OSError):
            return snapshot(revision)
    return snapshot(last)


def _changed(folder: Path, files: Sequence[str], pin: Pin | None) -> list[str]:
    hashes = pin.files if pin else {}
    return [file for file in files if file in hashes and file_hash(folder / file) != hashes[file]]
