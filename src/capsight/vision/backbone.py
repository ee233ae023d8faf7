"""A frozen network with its preprocessing, ready to turn pixels into features."""

import hashlib
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from capsight.runtime.devices import compute_dtype, default_device
from capsight.vision.preprocessing import Pixels, Preprocessing


class Backbone:
    key_version = 3  # A stored run goes on with the features of its own version.

    def __init__(
        self,
        network: nn.Module,
        preprocessing: Preprocessing,
        exact: bool = False,
        settings: str = "",
    ) -> None:
        """`exact` keeps float32 where bfloat16 would be faster. `settings` spell out whatever
        shapes the features besides the weights and the preprocessing."""
        self.preprocessing, self._settings = preprocessing, settings
        self._device = default_device()
        self._dtype = compute_dtype(self._device, exact)
        self.network = network.eval().requires_grad_(False).to(self._device, self._dtype)

    @torch.inference_mode()
    def __call__(self, pixels: Pixels) -> NDArray[np.float16]:
        """[B, H, W, 3] to [B, ...], rounded as the cache stores them so that both ways agree."""
        images = torch.from_numpy(self.preprocessing.normalise(pixels))
        # One by one: kernels round differently at other batch sizes, and a photo's features
        # must not depend on its neighbours.
        features = [self.network(image) for image in images.to(self._device, self._dtype).split(1)]
        return torch.cat(features).half().cpu().numpy()

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of one photo's features."""
        size = self.preprocessing.size
        return tuple(self(np.zeros((1, size, size, 3), np.uint8)).shape[1:])

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that changes the features."""
        if self.key_version == 1:  # It hung on the names and the printed form of classes.
            return fingerprint(self.network, repr((self.network, self._dtype, self.preprocessing)))
        settings = [self._settings, str(self._dtype), self.preprocessing.model_dump_json()]
        return fingerprint(self.network, " ".join(settings))


def fingerprint(network: nn.Module, settings: str) -> str:
    digest = hashlib.sha256(settings.encode())
    for weight in network.state_dict().values():
        digest.update(weight.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:24]
