"""A `classic` model folder, and its decoder a step at a time."""

from typing import Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from capsight.captioning.models.base import SteppingModule, TorchModel, TorchStepper
from capsight.captioning.models.reference import DecoderRNN, EncoderHead
from capsight.captioning.supervised import SupervisedConfig, SupervisedDecoder
from capsight.captioning.vocabulary import Vocabulary
from capsight.runtime.hub import Pin, pinned
from capsight.runtime.model_folder import VOCABULARY, ModelFolder, Section
from capsight.vision.backbone import Backbone
from capsight.vision.preprocessing import Preprocessing
from capsight.vision.resnet import folded, pretrained_resnet, resnet


class Architecture(Section):
    embed_size: int = Field(512, ge=1, le=8192)
    hidden_size: int = Field(512, ge=1, le=8192)
    num_layers: int = Field(2, ge=1, le=16)


class ClassicConfig(SupervisedConfig):
    kind: Literal["classic"] = "classic"
    architecture: Architecture
    backbone: str | None  # None: the ResNet's weights are in this folder.
    backbone_pin: Pin | None = None


class Network(SteppingModule):
    """Its keys are `EncoderCNN`'s under `encoder.` and `DecoderRNN`'s under `decoder.`.

    The state is [rows, 2, layers, hidden_size]: the LSTM's hidden and cell states.
    """

    def __init__(self, sizes: Architecture, vocab_size: int) -> None:
        super().__init__()
        self.encoder = EncoderHead(sizes.embed_size)
        self.decoder = DecoderRNN(
            sizes.embed_size, sizes.hidden_size, vocab_size, 1, sizes.num_layers
        )

    def start(self, inputs: Tensor) -> tuple[Tensor, ...]:
        photos = self.encoder(inputs)
        state = photos.new_zeros(len(photos), 2, self.decoder.num_layers, self.decoder.hidden_size)
        return (self._advance(photos, state)[1],)

    def step(self, tokens: Tensor, state: Tensor, *photos: Tensor) -> tuple[Tensor, Tensor]:
        output, state = self._advance(self.decoder.word_embeddings(tokens), state)
        return self.decoder.fc(output).log_softmax(-1), state

    def _advance(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of `nn.LSTM` as matrix products, which export at any batch size and quantise."""
        layers = []
        for layer, weights in enumerate(self.decoder.lstm.all_weights):
            from_input, from_hidden, input_bias, hidden_bias = weights
            hidden, cell = state[:, 0, layer], state[:, 1, layer]
            gates = x @ from_input.T + hidden @ from_hidden.T + (input_bias + hidden_bias)
            opens, keeps, news, shows = gates.chunk(4, dim=1)
            cell = keeps.sigmoid() * cell + opens.sigmoid() * news.tanh()
            x = shows.sigmoid() * cell.tanh()
            layers.append(torch.stack([x, cell], dim=1))
        return x, torch.stack(layers, dim=2)


class ClassicModel(TorchModel):
    network: Network

    def __init__(self, config: ClassicConfig, vocabulary: Vocabulary) -> None:
        self.config, self.vocabulary = config, vocabulary
        self.network = Network(config.architecture, len(vocabulary))
        if config.backbone is None:
            self.network.encoder.resnet = resnet()

    def decoder(self) -> SupervisedDecoder:
        return SupervisedDecoder(self.config, TorchStepper(self.network), self.vocabulary)

    def backbone(self, exact: bool = False) -> Backbone:
        name = self.config.backbone and pinned(self.config.backbone, self.config.backbone_pin)
        network = pretrained_resnet(name) if name else self.network.encoder.resnet
        assert isinstance(network, nn.Sequential)
        return pooled_backbone(network, self.config.preprocessing, exact)

    @classmethod
    def untrained(cls, folder: ModelFolder) -> Self:
        return cls(folder.config(ClassicConfig), Vocabulary.from_json(folder.companion(VOCABULARY)))


def pooled_backbone(
    network: nn.Sequential, preprocessing: Preprocessing, exact: bool = False
) -> Backbone:
    return Backbone(nn.Sequential(folded(network), nn.Flatten()), preprocessing, exact)
