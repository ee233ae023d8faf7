"""A `best` model folder, and its network.

Shapes: P photos, F the backbone's width, R the projected width, D the decoder's.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from capsight.captioning.architecture import Architecture
from capsight.captioning.models.base import TorchModel, TorchStepper
from capsight.captioning.models.bridges import GRID, BridgeName, CapsuleBridge, build_bridge
from capsight.captioning.models.network import Network
from capsight.captioning.retrieval import BorrowedScenes, PhotoIndex
from capsight.captioning.supervised import SupervisedConfig, SupervisedDecoder
from capsight.captioning.vocabulary import Subwords
from capsight.runtime.hub import Pin, pinned
from capsight.runtime.model_folder import VOCABULARY, ModelFolder
from capsight.vision.backbone import Backbone
from capsight.vision.embeddings import Floats
from capsight.vision.patches import patch_backbone

EMBEDDING_NOISE, PATCH_DROPOUT = 1.0, 0.2  # The most noise is in lengths of an embedding.


class PhotoArchitecture(Architecture):
    backbone_width: int = Field(ge=1, le=16384)
    bridge: BridgeName


class BestConfig(SupervisedConfig):
    kind: Literal["best"] = "best"
    architecture: PhotoArchitecture
    backbone: str
    backbone_pin: Pin | None = None


class PhotoNetwork(Network):
    """Its inputs are a backbone's features, [P, 1 + GRID², F]: the whole photo, then patches."""

    centre: Tensor  # [F] of whole photos, each of length 1
    basis: Tensor  # [F, R]

    def __init__(self, sizes: PhotoArchitecture, vocab_size: int) -> None:
        super().__init__(sizes, vocab_size)
        self.register_buffer("centre", torch.zeros(sizes.backbone_width))
        self.register_buffer("basis", torch.zeros(sizes.backbone_width, sizes.embedding_width))
        self.from_patches = nn.Linear(sizes.backbone_width, sizes.width)
        self.places = nn.Parameter(0.1 * torch.randn(GRID**2, sizes.width))
        self.bridge = build_bridge(sizes.bridge, sizes.width)
        self.after_bridge = nn.Sequential(nn.LayerNorm(sizes.width), nn.Dropout(PATCH_DROPOUT))

    def patches(self, features: Tensor) -> Tensor:
        """[P, GRID², D]"""
        normed = nn.functional.layer_norm(features[:, 1:], features.shape[2:])
        return self.from_patches(normed) + self.places

    def encode(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        unit = nn.functional.normalize
        embeddings = unit((unit(inputs[:, 0]) - self.centre) @ self.basis)
        if self.training:
            sizes = EMBEDDING_NOISE * torch.rand_like(embeddings[:, :1])
            embeddings = embeddings + sizes / embeddings.shape[1] ** 0.5 * torch.randn_like(
                embeddings
            )
        memory, hints = super().encode(embeddings)
        regions = self.after_bridge(self.bridge(self.patches(inputs)))
        return torch.cat([memory, regions], dim=1), hints


class CapsuleStepper(TorchStepper):
    """For a network with the capsule bridge, whose routing can be shown."""

    def __init__(self, network: PhotoNetwork, bridge: CapsuleBridge) -> None:
        super().__init__(network)
        self._network, self._bridge = network, bridge

    @torch.inference_mode()
    def regions(self, inputs: Floats) -> list[NDArray[np.float32]]:
        [couplings] = self._bridge.route(self._network.patches(self._tensor(inputs)))[1]
        shares = couplings - couplings.amin(0)
        shares = shares / shares.amax(0).clamp(min=1e-6)
        return list(shares.T.unflatten(1, (GRID, GRID)).cpu().numpy())


@dataclass
class BestModel(TorchModel):
    config: BestConfig
    network: PhotoNetwork
    vocabulary: Subwords
    index: PhotoIndex | None
    borrowed: BorrowedScenes | None

    def decoder(self) -> SupervisedDecoder:
        stepper = TorchStepper(self.network)
        if isinstance(self.network.bridge, CapsuleBridge):
            stepper = CapsuleStepper(self.network, self.network.bridge)
        return SupervisedDecoder(self.config, stepper, self.vocabulary, self.index, self.borrowed)

    def backbone(self, exact: bool = False) -> Backbone:
        name = pinned(self.config.backbone, self.config.backbone_pin)
        return patch_backbone(name, GRID, self.config.preprocessing, exact)

    @classmethod
    def untrained(cls, folder: ModelFolder) -> Self:
        config, tokens = folder.config(BestConfig), Subwords.from_json(folder.companion(VOCABULARY))
        network = PhotoNetwork(config.architecture, len(tokens))
        return cls(config, network, tokens, PhotoIndex.find(folder), BorrowedScenes.find(folder))
