"""What every torch captioner shares: how it is searched, saved and loaded."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from capsight.captioning.encoder_decoder import CaptionDecoder, EncoderDecoder
from capsight.runtime.devices import default_device
from capsight.runtime.model_folder import ModelFolder
from capsight.runtime.weights import as_arrays, restore
from capsight.vision.backbone import Backbone


class SteppingModule(nn.Module):
    """A decoder in the form that is searched and exported. See `Stepper`."""

    def start(self, inputs: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def step(self, tokens: Tensor, state: Tensor, *photos: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


class TorchStepper:
    def __init__(self, module: SteppingModule) -> None:
        self.module = module

    @torch.inference_mode()
    def start(self, inputs: NDArray[Any]) -> Sequence[Tensor]:
        return self.module.start(self._tensor(inputs))

    @torch.inference_mode()
    def step(
        self, tokens: NDArray[np.int64], state: Tensor, *photos: Tensor
    ) -> tuple[NDArray[np.float32], Tensor]:
        scores, state = self.module.step(self._tensor(tokens), state, *photos)
        return scores.cpu().numpy(), state

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, device=next(self.module.parameters()).device)


class TorchModel(ABC):
    """A model folder in memory. It can be trained further, saved and exported."""

    network: SteppingModule

    @abstractmethod
    def decoder(self) -> CaptionDecoder[Any]: ...

    @abstractmethod
    def backbone(self, exact: bool = False) -> Backbone: ...

    @classmethod
    @abstractmethod
    def untrained(cls, folder: ModelFolder) -> Self:
        """All that the folder holds but the network's weights."""

    @classmethod
    def load(cls, folder: ModelFolder) -> Self:
        model = cls.untrained(folder)
        restore(model.network, folder, others=model.decoder().arrays())
        model.network.eval().to(default_device())
        return model

    def save(self, folder: ModelFolder) -> None:
        decoder = self.decoder()
        arrays = as_arrays(self.network.state_dict()) | decoder.arrays()
        folder.save(decoder.config, arrays, decoder.companions())

    def captioner(self, exact: bool = False) -> EncoderDecoder:
        return EncoderDecoder(self.backbone(exact), self.decoder())
