"""A backbone as a graph from one photo's pixels to its features."""

import torch
from torch import Tensor

from capsight.runtime.torch_export import graph_of, serialised
from capsight.vision.backbone import Backbone
from capsight.vision.lean import FAST_MERGES, LeanTower
from capsight.vision.patches import PatchTokens
from capsight.vision.siglip import ImageTower


def encoder_graph(backbone: Backbone, int8: bool, merge_tokens: bool = False) -> bytes:
    """`backbone` is in float32. Tokens are merged only where no patch is asked for."""
    network, preprocessing = backbone.network.cpu(), backbone.preprocessing
    if isinstance(network, PatchTokens) and isinstance(network.tower, ImageTower):
        merges = FAST_MERGES if merge_tokens and not network.grid else {}
        network = PatchTokens(LeanTower(network.tower, merges), network.grid)
    mean, std = (255 * torch.tensor(values) for values in (preprocessing.mean, preprocessing.std))

    def features(pixels: Tensor) -> Tensor:
        return network(((pixels.float() - mean) / std).permute(0, 3, 1, 2))

    pixels = torch.zeros(1, preprocessing.size, preprocessing.size, 3, dtype=torch.uint8)
    return serialised(graph_of(network, features, {"pixels": pixels}, ["features"]), int8)
