"""Moves weights between torch modules and model folders."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from capsight.errors import CapsightError
from capsight.runtime.model_folder import WEIGHTS, ModelFolder


def as_arrays(weights: Mapping[str, Tensor]) -> dict[str, NDArray[Any]]:
    return {key: value.detach().cpu().contiguous().numpy() for key, value in weights.items()}


def load_strictly(
    module: nn.Module, weights: Mapping[str, Tensor], source: object, assign: bool = False
) -> None:
    """Every key and shape must fit. `source` names the weights in the error."""
    try:
        module.load_state_dict(weights, assign=assign)
    except RuntimeError as error:
        problem = str(error).splitlines()[1].strip()[:200]
        raise CapsightError(
            f"{source} does not fit the model's architecture. "
            f"Use files that were saved together. ({problem})"
        ) from error
    if not all(value.sum().isfinite() for value in module.state_dict().values()):
        raise CapsightError(f"{source} holds weights that are not finite. Train the model again.")


def restore(module: nn.Module, folder: ModelFolder, others: Collection[str] = ()) -> None:
    """`others` are the folder's keys that are not the module's."""
    own = folder.weights(key for key in folder.weight_keys() if key not in others)
    load_strictly(module, {k: torch.from_numpy(v) for k, v in own.items()}, folder.path / WEIGHTS)
