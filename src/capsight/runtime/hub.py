"""Files of a Hugging Face repository: downloaded once, and from then on found offline."""

import os
from collections.abc import Sequence
from pathlib import Path

from capsight.errors import CapsightError


def fetch_repository(name: str, files: Sequence[str], also_needed: Sequence[str] = ()) -> Path:
    """The local folder that holds `files` of `name`, which is a folder or a repository.

    `also_needed` are files that a later call will want, for the advice on working offline.
    """
    supplied = os.environ.get("CAPSIGHT_MODELS")
    for folder in [Path(name), *([Path(supplied, name)] if supplied else [])]:
        if folder.is_dir():
            if missing := [file for file in files if not (folder / file).is_file()]:
                raise CapsightError(f"{folder} lacks {', '.join(missing)}. Copy it again, whole.")
            return folder
    return [_download(name, file, [*files, *also_needed]) for file in files][-1].parent


def _download(name: str, file: str, files: Sequence[str]) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, file))
    except Exception as error:  # The hub passes on its HTTP client's errors as they come.
        raise CapsightError(
            f"{name} is no folder here, and cannot be downloaded from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network. To work offline, copy "
            f"its {', '.join(files)} into FOLDER/{name}/ and set CAPSIGHT_MODELS=FOLDER."
        ) from error
