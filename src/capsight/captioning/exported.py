"""Exported captioners, which hold their backbone and run with no torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsight.captioning.encoder_decoder import CaptionDecoder, EncoderDecoder
from capsight.captioning.retrieval import Datastore, PhotoIndex
from capsight.captioning.supervised import SupervisedDecoder, SupervisedExport
from capsight.captioning.vocabulary import Subwords, Vocabulary
from capsight.captioning.zero_shot import ZeroShotDecoder, ZeroShotExport
from capsight.errors import CapsightError
from capsight.runtime.model_folder import VOCABULARY, ModelFolder
from capsight.runtime.sessions import START, STEP, Graph, thread_count
from capsight.vision.embeddings import Floats
from capsight.vision.graph_encoder import GraphEncoder


class ExportedModel:
    def __init__(self, folder: ModelFolder, decoder: CaptionDecoder[Any]) -> None:
        self._encoder = GraphEncoder.load(folder, decoder.config.preprocessing)
        self._decoder = decoder

    def captioner(self, exact: bool = False) -> EncoderDecoder:
        return EncoderDecoder(self._encoder, self._decoder, thread_count())


def load_supervised(folder: ModelFolder) -> ExportedModel:
    config = folder.config(SupervisedExport)
    tokens = (Subwords if config.subwords else Vocabulary).from_json(folder.companion(VOCABULARY))
    decoder = SupervisedDecoder(config, GraphStepper(folder), tokens, PhotoIndex.find(folder))
    return ExportedModel(folder, decoder)


def load_zero_shot(folder: ModelFolder) -> ExportedModel:
    config, tokens = folder.config(ZeroShotExport), Subwords.from_json(folder.companion(VOCABULARY))
    stepper, datastore = GraphStepper(folder), Datastore.load(folder)
    return ExportedModel(
        folder, ZeroShotDecoder(config, stepper, tokens, datastore, _no_text_tower)
    )


def _no_text_tower(words: Sequence[str]) -> Floats:
    raise CapsightError("An export knows its own keywords alone. For yours, use the model itself.")


class GraphStepper:
    """The graphs take one photo, since a batch would share int8's scales. Several run in turn."""

    def __init__(self, folder: ModelFolder) -> None:
        self._start, self._step = Graph.load(folder, START), Graph.load(folder, STEP)

    def start(self, inputs: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """The inputs stay among the photos' parts, so that `step` can count the photos."""
        return [*_joined([self._start(one) for one in inputs[:, None]]), inputs[:, :1]]

    def step(
        self, tokens: NDArray[np.int64], state: NDArray[Any], *photos: NDArray[Any]
    ) -> tuple[NDArray[np.float32], NDArray[Any]]:
        parts, count = (tokens, state, *photos[:-1]), len(photos[-1])
        shares = zip(
            *(part.reshape(count, len(part) // count, *part.shape[1:]) for part in parts),
            strict=True,
        )
        scores, state = _joined([self._step(*share) for share in shares])
        return scores, state


def _joined(outputs: list[list[NDArray[Any]]]) -> list[NDArray[Any]]:
    if len(outputs) == 1:
        return outputs[0]
    return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]
