"""Photos that lie inside a Parquet file or a tar become files in the cache."""

import hashlib
from pathlib import Path

from capsight.io.atomic import write_atomically
from capsight.io.places import cache_folder


def unpacked(content: bytes) -> Path:
    """Named by its content, so no name in the archive decides where anything is written."""
    name = hashlib.sha256(content).hexdigest()[:32]
    path = cache_folder() / "photos" / name[:2] / name
    if not path.exists():
        write_atomically(path, content)
    return path.absolute()
