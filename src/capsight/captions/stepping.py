"""Lets the search drive a torch decoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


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
