"""Runs a captioner from an int8 export, which is made once and kept in the cache."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from capsight.captioning.pipeline import Pipeline
from capsight.errors import CapsightError
from capsight.inference.vectors import Floats
from capsight.io.places import cache_folder
from capsight.runtime.model_folder import CONFIG, WEIGHTS, ModelFolder

log = logging.getLogger(__name__)

GRAPHS_VERSION = 1  # Raise it with any change to what the graphs compute.


def has_gpu() -> bool:
    """Asks torch only where there is reason to, since importing it takes seconds."""
    asked = os.environ.get("CAPSIGHT_DEVICE", "").lower()
    if asked == "cpu" or not (asked or shutil.which("nvidia-smi")):
        return False
    from capsight.devices import default_device

    return default_device().type != "cpu"


def prepared_pipeline(source: ModelFolder, merge_tokens: bool) -> Pipeline:
    from capsight.inference.exported import load_exported

    files = (source.existing(name).read_bytes() for name in (CONFIG, WEIGHTS))
    key = hashlib.sha256(b"".join(hashlib.sha256(file).digest() for file in files)).hexdigest()
    name = key[:24] + ("-merged" if merge_tokens else "")
    folder = ModelFolder(cache_folder() / f"graphs-{GRAPHS_VERSION}" / name)
    with suppress(CapsightError):  # It is not there yet, or it is damaged.
        return load_exported(folder, _embed_words)
    from filelock import FileLock

    with FileLock(folder.path.with_suffix(".lock")):
        with suppress(CapsightError):  # Another process may have made it meanwhile.
            return load_exported(folder, _embed_words)
        _prepare(source, folder, merge_tokens)
    return load_exported(folder, _embed_words)


def _prepare(source: ModelFolder, out: ModelFolder, merge_tokens: bool) -> None:
    """In a process of its own, which takes torch and some gigabytes away with it."""
    log.info("Preparing the model for this CPU. It takes about a minute, once.")
    arguments = map(str, (source.path, out.path, merge_tokens))
    command = [sys.executable, "-P", "-m", __name__, *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        cause = done.stdout.strip() or f"Preparing ended with status {done.returncode}."
        raise CapsightError(cause)


def _embed_words(words: Sequence[str]) -> Floats:
    from capsight.vision.texts import embed_words

    return embed_words(words)


def _main(source: str, out: str, merge_tokens: str) -> None:
    from capsight.captions.export import export_captioner

    try:
        export_captioner(
            ModelFolder(Path(source)), ModelFolder(Path(out)), True, merge_tokens == "True"
        )
    except (CapsightError, OSError) as error:
        print(error)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    _main(*sys.argv[1:])
