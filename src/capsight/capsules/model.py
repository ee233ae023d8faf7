"""A capsule model folder, and its network at inference."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from capsight.capsules.inputs import Inputs
from capsight.capsules.presets import PATCH_GRID, Network, build_network
from capsight.devices import default_device
from capsight.errors import CapsightError
from capsight.files.model_folder import ModelFolder
from capsight.inference.classifier import ClassifierConfig
from capsight.inference.preprocessing import Pixels
from capsight.nn.functional import lengths
from capsight.vision.backbone import Backbone
from capsight.vision.patches import patch_backbone
from capsight.weights import restore

EVALUATED_AT_ONCE = 128


def as_tensor(values: NDArray[Any]) -> Tensor:
    """Pixels [B, H, W, channels] become [B, channels, H, W], from 0 to 1. Features stay."""
    tensor = torch.tensor(values).float()
    return tensor.permute(0, 3, 1, 2) / 255 if values.dtype == np.uint8 else tensor


@dataclass(frozen=True)
class CapsuleModel:
    config: ClassifierConfig
    network: Network
    backbone: Backbone | None

    @classmethod
    def load(cls, model: str | Path | None) -> "CapsuleModel":
        folder = ModelFolder.locate_or_built_in(model, "digits")
        if (kind := folder.kind()) != "capsules":
            raise CapsightError(f"{folder.path} holds a model of kind {kind!r}, not a capsule one.")
        config = folder.config(ClassifierConfig)
        network = build_network(config)
        restore(network, folder)
        name = config.backbone
        backbone = patch_backbone(name, PATCH_GRID, config.preprocessing) if name else None
        return cls(config, network.eval().to(default_device()), backbone)

    @torch.no_grad()
    def capsules(self, values: NDArray[Any]) -> Tensor:
        """[B, J, 16], from the network's own inputs."""
        capsules: Tensor = self.network(as_tensor(values).to(self.network.digit_caps.W.device))
        return capsules

    def lengths(self, pixels: Pixels) -> NDArray[np.float32]:
        """[B, J]"""
        values = self.backbone(pixels) if self.backbone else pixels
        return lengths(self.capsules(values)).cpu().numpy()

    def split_lengths(self, inputs: Inputs) -> NDArray[np.float32]:
        """[N, J]"""
        starts = range(0, len(inputs.targets), EVALUATED_AT_ONCE)
        batches = (self.capsules(inputs.values[i : i + EVALUATED_AT_ONCE]) for i in starts)
        return torch.cat([lengths(capsules) for capsules in batches]).cpu().numpy()
