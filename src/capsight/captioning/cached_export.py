"""Runs a captioner from an int8 export, which is made once and kept in the cache."""

import hashlib
import logging
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from capsight.captioning.encoder_decoder import EncoderDecoder
from capsight.captioning.exported import ExportedModel
from capsight.captioning.zero_shot import ZeroShotDecoder
from capsight.errors import CapsightError
from capsight.io.places import cache_folder
from capsight.runtime.model_folder import CONFIG, WEIGHTS, ModelFolder
from capsight.vision.embeddings import Floats

log = logging.getLogger(__name__)

GRAPHS_VERSION = 1  # Raise it with any change to what the graphs compute.


def cached_export(
    source: ModelFolder, load: Callable[[ModelFolder], ExportedModel], merge_tokens: bool
) -> EncoderDecoder:
    captioner = _load_or_make(source, load, merge_tokens).captioner()
    if isinstance(captioner.decoder, ZeroShotDecoder):
        return replace(captioner, decoder=replace(captioner.decoder, embed_words=_embed_words))
    return captioner


def _load_or_make(
    source: ModelFolder, load: Callable[[ModelFolder], ExportedModel], merge_tokens: bool
) -> ExportedModel:
    files = (source.existing(name).read_bytes() for name in (CONFIG, WEIGHTS))
    key = hashlib.sha256(b"".join(hashlib.sha256(file).digest() for file in files)).hexdigest()
    name = key[:24] + ("-merged" if merge_tokens else "")
    folder = ModelFolder(cache_folder() / f"graphs-{GRAPHS_VERSION}" / name)
    with suppress(CapsightError):  # It is not there yet, or it is damaged.
        return load(folder)
    from filelock import FileLock

    with FileLock(folder.path.with_suffix(".lock")):
        with suppress(CapsightError):  # Another process may have made it meanwhile.
            return load(folder)
        _prepare(source, folder, merge_tokens)
    return load(folder)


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
    from capsight.captioning.loading import load_torch_model
    from capsight.captioning.models.export import export_captioner

    try:
        export_captioner(
            load_torch_model(ModelFolder(Path(source))),
            ModelFolder(Path(out)),
            True,
            merge_tokens == "True",
        )
    except (CapsightError, OSError) as error:
        print(error)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    _main(*sys.argv[1:])
