"""Imports `encoder-N.pkl`, `decoder-N.pkl` and `vocab.pkl`, and runs no code from them."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsight.captioning.models.classic import Architecture, ClassicConfig, ClassicModel
from capsight.captioning.search import SearchOptions
from capsight.captioning.vocabulary import SPECIAL_WORDS, Vocabulary
from capsight.errors import CapsightError
from capsight.runtime.weights import load_strictly
from capsight.vision.preprocessing import Preprocessing


def import_checkpoints(encoder: Path, decoder: Path, vocab: Path) -> ClassicModel:
    vocabulary = _read_vocabulary(vocab)
    encoder_weights = _read_state_dict(encoder, "an encoder", ["embed.weight"])
    decoder_weights = _read_state_dict(
        decoder, "a decoder", ["word_embeddings.weight", "lstm.weight_hh_l0"]
    )
    vocab_size, embed_size = decoder_weights["word_embeddings.weight"].shape
    if vocab_size != len(vocabulary):
        raise CapsightError(
            f"{vocab} has {len(vocabulary)} words, but {decoder} was trained with {vocab_size}. "
            "Use the vocab.pkl of the same training run."
        )
    architecture = Architecture(
        embed_size=embed_size,
        hidden_size=decoder_weights["lstm.weight_hh_l0"].shape[1],
        num_layers=sum(key.startswith("lstm.weight_hh_l") for key in decoder_weights),
    )
    config = ClassicConfig(
        architecture=architecture,
        backbone=None,
        preprocessing=Preprocessing(crop_from=256, resample="bilinear"),
        search=SearchOptions(),
    )
    model = ClassicModel(config, vocabulary)
    load_strictly(model.network.encoder, encoder_weights, encoder)
    load_strictly(model.network.decoder, decoder_weights, decoder)
    return model


def _read_state_dict(path: Path, role: str, matrices: list[str]) -> dict[str, Tensor]:
    with path.open("rb") as file:
        try:
            weights = torch.load(file, "cpu", weights_only=True)
        except Exception as error:  # Unpickling raises many types on damaged files.
            raise CapsightError(
                f"{path} is damaged, or holds more than tensors, so it was not loaded. "
                "Save it with torch.save(model.state_dict(), ...)."
            ) from error
    if isinstance(weights, dict):
        # `DataParallel` adds the prefix.
        weights = {str(key).removeprefix("module."): value for key, value in weights.items()}
        if all(getattr(weights.get(key), "ndim", 0) == 2 for key in matrices):
            return weights
    raise CapsightError(f"{path} is not {role}'s state dict: it needs {' and '.join(matrices)}.")


class _Attributes:
    """Takes the place of the pickled `Vocabulary`, whose own class is never imported."""


class _VocabularyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "Vocabulary":
            return _Attributes
        # Protocols 0 and 1 build every instance from these two.
        if (module, name) in {("copy_reg", "_reconstructor"), ("copyreg", "_reconstructor")}:
            return lambda *_: _Attributes()
        if (module, name) in {("__builtin__", "object"), ("builtins", "object")}:
            return object
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")


def _read_vocabulary(path: Path) -> Vocabulary:
    with path.open("rb") as file:
        try:
            word_of = _VocabularyUnpickler(file, encoding="utf-8").load().idx2word
            words = [str(word_of[index]) for index in range(len(word_of))]
        except Exception as error:  # Unpickling raises many types on damaged files.
            raise CapsightError(f"{path} is not a pickled Vocabulary: {error}") from error
    vocabulary = Vocabulary(words)
    if tuple(words[: len(SPECIAL_WORDS)]) != SPECIAL_WORDS or not vocabulary.openers.any():
        raise CapsightError(f"{path} must hold {', '.join(SPECIAL_WORDS)} and then the words.")
    return vocabulary
