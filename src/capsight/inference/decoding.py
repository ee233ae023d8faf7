"""A decoder's state during a search, for any runtime.

Shapes: P photos, N rows (a photo's beams are neighbouring rows), V tokens.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


class Stepper(Protocol):
    """What a torch network and a pair of ONNX graphs both offer."""

    def start(self, inputs: NDArray[Any]) -> Sequence[Any]:
        """[P, ...] to the state, [P, ...], and then whatever stays fixed for each photo."""

    def step(
        self, tokens: NDArray[np.int64], state: Any, *photos: Any
    ) -> tuple[NDArray[np.float32], Any]:
        """Reads [N] tokens. Gives the next ones' [N, V] log probabilities, and the new state."""


class SteppedDecoding:
    def __init__(self, stepper: Stepper, inputs: NDArray[Any]) -> None:
        self._stepper, self._photo_of = stepper, np.arange(len(inputs))
        self._state, *self._photos = stepper.start(inputs)

    def step(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        scores, self._state = self._stepper.step(tokens, self._state, *self._photos)
        return scores

    def reorder(self, rows: NDArray[np.int64]) -> None:
        """The search keeps a photo's rows together, and as many of them for each photo."""
        kept, self._photo_of = np.unique(self._photo_of[rows], return_inverse=True)
        self._state = self._state[rows]
        self._photos = [part[kept] if len(kept) < len(part) else part for part in self._photos]
