"""Exported folders, which hold their backbone and run with no torch."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from capsight.captioning.pipeline import Pipeline, Writer
from capsight.errors import CapsightError
from capsight.inference.classifier import ClassifierSettings
from capsight.inference.direct import DirectConfig, DirectWriter
from capsight.inference.examples import Precedents
from capsight.inference.grounded import GroundedConfig, GroundedWriter, Knowledge, WordEmbedder
from capsight.inference.preprocessing import Pixels
from capsight.inference.sessions import (
    CAPSULES,
    DECODER,
    Graph,
    GraphEncoder,
    GraphStepper,
    thread_count,
)
from capsight.inference.vectors import Floats
from capsight.inference.vocabulary import Subwords, Vocabulary
from capsight.runtime.model_folder import VOCABULARY, ModelFolder


class DirectExport(DirectConfig):
    kind: Literal["onnx-direct"] = "onnx-direct"
    int8: bool
    subwords: bool


class GroundedExport(GroundedConfig):
    kind: Literal["onnx-grounded"] = "onnx-grounded"
    int8: bool


class ClassifierExport(ClassifierSettings):
    kind: Literal["onnx-capsules"] = "onnx-capsules"
    int8: bool


def _no_text_tower(words: Sequence[str]) -> Floats:
    raise CapsightError("An export knows its own keywords alone. For yours, use the model itself.")


def load_exported(folder: ModelFolder, embed_words: WordEmbedder = _no_text_tower) -> Pipeline:
    writer: Writer
    if folder.kind() == "onnx-grounded":
        grounded = folder.config(GroundedExport)
        encoder, stepper = GraphEncoder(folder, grounded.preprocessing), GraphStepper(folder)
        words = Subwords.from_json(folder.companion(VOCABULARY))
        knowledge = Knowledge.take(folder.weights(), folder)
        writer = GroundedWriter(grounded, stepper, words, knowledge, embed_words)
    else:
        direct = folder.config(DirectExport)
        encoder, stepper = GraphEncoder(folder, direct.preprocessing), GraphStepper(folder)
        tokens = Subwords if direct.subwords else Vocabulary
        vocabulary = tokens.from_json(folder.companion(VOCABULARY))
        writer = DirectWriter(direct, stepper, vocabulary, Precedents.take(folder.weights()))
    return Pipeline(encoder, writer, thread_count())


class ExportedCapsules:
    def __init__(self, folder: ModelFolder) -> None:
        self.config = config = folder.config(ClassifierExport)
        self.backbone = GraphEncoder(folder, config.preprocessing) if config.backbone else None
        self._capsules = Graph.load(folder, CAPSULES)
        self._decoder = Graph.load(folder, DECODER) if config.reconstruction else None

    def capsules(self, values: Pixels | NDArray[np.float16]) -> NDArray[np.float32]:
        return self._capsules(values.astype(np.float32) if self.backbone else values)[0]

    def draw(self, masked: NDArray[np.float32]) -> NDArray[np.float32]:
        assert self._decoder
        return self._decoder(masked)[0]
