import logging
from pathlib import Path
from typing import Annotated

from typer import Argument

from capsight.cli import options

log = logging.getLogger(__name__)


def import_checkpoints(
    encoder: Annotated[Path, Argument(help="encoder-N.pkl")],
    decoder: Annotated[Path, Argument(help="decoder-N.pkl")],
    vocab: Annotated[Path, Argument(help="vocab.pkl")],
    out: options.Out,
) -> None:
    """Make a model folder of EncoderCNN and DecoderRNN checkpoints. No code in them is run."""
    from capsight.captioning.models import checkpoints
    from capsight.runtime.model_folder import ModelFolder

    folder = ModelFolder(out)
    folder.require_vacant()
    checkpoints.import_checkpoints(encoder, decoder, vocab).save(folder)
    log.info("Imported into %s", out)
