"""Where Capsight keeps files of its own."""

import os
from pathlib import Path

from platformdirs import user_cache_path, user_data_path


def cache_folder() -> Path:
    """Everything in it can be made again, so deleting it is safe."""
    return Path(os.environ.get("CAPSIGHT_CACHE") or user_cache_path("capsight"))


def data_folder() -> Path:
    """What cannot be made again, or not cheaply: the record for `undo`, the search index."""
    return Path(os.environ.get("CAPSIGHT_DATA") or user_data_path("capsight"))
