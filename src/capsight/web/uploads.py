"""An upload as a file of its own, so that it is read exactly as a photo on disk is."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Annotated, BinaryIO

from fastapi import Depends, UploadFile

from capsight.io.discovery import PHOTO_SUFFIXES


@contextmanager
def on_disk(content: BinaryIO, name: str = "") -> Iterator[Path]:
    """Of the client's name, only a known extension is used: it tells RAW from TIFF."""
    suffix = PurePath(name).suffix.lower()
    with tempfile.TemporaryDirectory(prefix="capsight-") as folder:
        path = Path(folder, "upload" + (suffix if suffix in PHOTO_SUFFIXES else ""))
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        yield path


def _uploaded(file: UploadFile) -> Iterator[Path]:
    with on_disk(file.file, file.filename or "") as path:
        yield path


Upload = Annotated[Path, Depends(_uploaded)]
