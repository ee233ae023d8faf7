"""A `classic` model folder, and how it writes captions."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import nn

from capsight.captions.classic.model import DecoderRNN, EncoderHead
from capsight.devices import default_device
from capsight.errors import CapsightError
from capsight.files.model_folder import VOCABULARY, ModelConfig, ModelFolder, Section
from capsight.inference.captioner import Description, Tagger
from capsight.inference.preprocessing import Preprocessing
from capsight.inference.rules import SearchOptions
from capsight.inference.search import search
from capsight.inference.vocabulary import Vocabulary
from capsight.vision.backbone import Backbone
from capsight.vision.resnet import folded, pretrained_resnet50, resnet50
from capsight.weights import as_arrays, restore


class Architecture(Section):
    embed_size: int = Field(512, ge=1, le=8192)
    hidden_size: int = Field(512, ge=1, le=8192)
    num_layers: int = Field(2, ge=1, le=16)


class ClassicConfig(ModelConfig):
    kind: Literal["classic"] = "classic"
    architecture: Architecture
    backbone: str | None  # None: the ResNet's weights are in this folder.
    preprocessing: Preprocessing
    search: SearchOptions


class Classic(nn.Module):
    """Its keys are `EncoderCNN`'s under `encoder.` and `DecoderRNN`'s under `decoder.`."""

    def __init__(self, config: ClassicConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary, self.options = config, vocabulary, config.search
        sizes = config.architecture
        self.encoder = EncoderHead(sizes.embed_size)
        self.decoder = DecoderRNN(
            sizes.embed_size, sizes.hidden_size, len(vocabulary), 1, sizes.num_layers
        )
        if config.backbone is None:
            self.encoder.resnet = resnet50()

    @torch.inference_mode()
    def describe(self, features: NDArray[np.float16], options: SearchOptions) -> list[Description]:
        found = search(_Decoding(self, features), len(features), self.vocabulary, options)
        return [Description.of(h, h[0].mean_probability, self.vocabulary, options) for h in found]

    def tagger(self, words: Sequence[str] | None) -> Tagger:
        raise CapsightError("A classic model has no keywords. Use the built-in model for them.")

    def save(self, folder: ModelFolder) -> None:
        companions = {VOCABULARY: self.vocabulary.to_json()}
        folder.save(self.config, as_arrays(self.state_dict()), companions)


def load(folder: ModelFolder) -> tuple[Backbone, Classic]:
    config = folder.config(ClassicConfig)
    model = Classic(config, Vocabulary.from_json(folder.companion(VOCABULARY)))
    restore(model, folder)
    resnet = pretrained_resnet50(config.backbone) if config.backbone else model.encoder.resnet
    assert isinstance(resnet, nn.Sequential)
    return pooled_backbone(resnet, config.preprocessing), model.eval().to(default_device())


def pooled_backbone(resnet: nn.Sequential, preprocessing: Preprocessing) -> Backbone:
    return Backbone(nn.Sequential(folded(resnet), nn.Flatten()), preprocessing)


class _Decoding:
    def __init__(self, model: Classic, features: NDArray[np.float16]) -> None:
        self._decoder = model.decoder
        self._device = model.decoder.fc.weight.device
        photos = model.encoder(torch.tensor(features, device=self._device).float())  # [B, E]
        _, self._state = self._decoder.lstm(photos[:, None])  # Two of [L, B, H].

    def step(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        words = self._decoder.word_embeddings(torch.tensor(tokens, device=self._device))
        outputs, self._state = self._decoder.lstm(words[:, None], self._state)
        return np.asarray(self._decoder.fc(outputs[:, 0]).log_softmax(-1).cpu())

    def reorder(self, rows: NDArray[np.int64]) -> None:
        self._state = tuple(state[:, torch.from_numpy(rows)] for state in self._state)
