"""A `best` model folder, and its network.

Shapes: P photos, F the backbone's width, R the width of a gist, D the decoder's.
"""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from capsight.captions.best.bridges import GRID, BridgeName, build_bridge
from capsight.captions.stepping import TorchStepper
from capsight.captions.transformer.network import Architecture, Network
from capsight.devices import default_device
from capsight.inference.direct import DirectConfig, DirectWriter
from capsight.inference.examples import Precedents
from capsight.inference.vocabulary import Subwords
from capsight.runtime.model_folder import VOCABULARY, ModelFolder
from capsight.vision.backbone import Backbone
from capsight.vision.patches import patch_backbone
from capsight.weights import as_arrays, restore

GIST_NOISE, PATCH_DROPOUT = 1.0, 0.2  # The most noise is in lengths of a gist.


class PhotoArchitecture(Architecture):
    backbone_width: int = Field(ge=1, le=16384)
    bridge: BridgeName


class BestConfig(DirectConfig):
    kind: Literal["best"] = "best"
    architecture: PhotoArchitecture
    backbone: str


class PhotoNetwork(Network):
    """Its inputs are a backbone's features, [P, 1 + GRID², F]: the whole photo, then patches."""

    centre: Tensor  # [F] of whole photos, each of length 1
    basis: Tensor  # [F, R]

    def __init__(self, sizes: PhotoArchitecture, vocab_size: int) -> None:
        super().__init__(sizes, vocab_size)
        self.register_buffer("centre", torch.zeros(sizes.backbone_width))
        self.register_buffer("basis", torch.zeros(sizes.backbone_width, sizes.gist_width))
        self.from_patches = nn.Linear(sizes.backbone_width, sizes.width)
        self.places = nn.Parameter(0.1 * torch.randn(GRID**2, sizes.width))
        self.bridge = build_bridge(sizes.bridge, sizes.width)
        self.after_bridge = nn.Sequential(nn.LayerNorm(sizes.width), nn.Dropout(PATCH_DROPOUT))

    def patches(self, features: Tensor) -> Tensor:
        """[P, GRID², D]"""
        normed = nn.functional.layer_norm(features[:, 1:], features.shape[2:])
        return self.from_patches(normed) + self.places

    def look(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        unit = nn.functional.normalize
        gists = unit((unit(inputs[:, 0]) - self.centre) @ self.basis)
        if self.training:
            sizes = GIST_NOISE * torch.rand_like(gists[:, :1]) / gists.shape[1] ** 0.5
            gists = gists + sizes * torch.randn_like(gists)
        memory, hints = super().look(gists)
        regions = self.after_bridge(self.bridge(self.patches(inputs)))
        return torch.cat([memory, regions], dim=1), hints


@dataclass(frozen=True)
class BestModel:
    config: BestConfig
    network: PhotoNetwork
    vocabulary: Subwords
    precedents: Precedents | None

    def writer(self) -> DirectWriter:
        stepper = TorchStepper(self.network)
        return DirectWriter(self.config, stepper, self.vocabulary, self.precedents)

    def backbone(self, exact: bool = False) -> Backbone:
        return patch_backbone(self.config.backbone, GRID, self.config.preprocessing, exact)

    def save(self, folder: ModelFolder) -> None:
        arrays = as_arrays(self.network.state_dict())
        arrays |= self.precedents.arrays() if self.precedents else {}
        folder.save(self.config, arrays, {VOCABULARY: self.vocabulary.to_json()})

    @classmethod
    def load(cls, folder: ModelFolder) -> Self:
        config, arrays = folder.config(BestConfig), folder.weights()
        vocabulary = Subwords.from_json(folder.companion(VOCABULARY))
        network = PhotoNetwork(config.architecture, len(vocabulary))
        precedents = Precedents.take(arrays)
        restore(network, folder, arrays)
        return cls(config, network.eval().to(default_device()), vocabulary, precedents)
