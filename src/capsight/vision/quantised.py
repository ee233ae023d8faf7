"""SigLIP in int8, for filling the feature cache on a CPU that has no native bfloat16."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from capsight.captioning.pipeline import Encoder
from capsight.devices import compute_dtype, default_device
from capsight.inference.preprocessing import Pixels
from capsight.inference.sessions import Graph, encode_each
from capsight.vision.backbone import Backbone
from capsight.vision.siglip import ImageTower

FEWEST_PHOTOS = 500  # With fewer, making the graph takes longer than it saves.


def quickest(backbone: Backbone, photos: int) -> Encoder:
    """The backbone, or its int8 twin where that gets through so many photos sooner."""
    device, tower = default_device(), getattr(backbone.network, "tower", None)
    slow = device.type == "cpu" and compute_dtype(device) == torch.float32
    if slow and isinstance(tower, ImageTower) and photos >= FEWEST_PHOTOS:
        return QuantisedBackbone(backbone)
    return backbone


class QuantisedBackbone:
    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self.preprocessing = backbone, backbone.preprocessing
        self.shape, self.fingerprint = backbone.shape, f"{backbone.fingerprint}-int8"

    def __call__(self, pixels: Pixels) -> NDArray[np.float16]:
        return encode_each(self._graph, pixels)

    @cached_property
    def _graph(self) -> Graph:
        """Made only once a photo is missing from the cache."""
        from capsight.vision.export import encoder_graph

        return Graph(encoder_graph(self._backbone, int8=True))
