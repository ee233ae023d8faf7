"""Refuses a network that would not fit in memory, before any of it is allocated."""

import psutil
import torch
from torch import Tensor

from capsight.capsules.classifier import ClassifierConfig
from capsight.capsules.presets import PATCH_GRID, build_network
from capsight.errors import CapsightError
from capsight.runtime.devices import default_device

# The weights, their gradient, Adam's two moments, and the copies that a checkpoint takes.
COPIES_OF_WEIGHTS = 9


def require_room(config: ClassifierConfig, batch_size: int) -> None:
    size, width, saved = config.preprocessing.size, config.backbone_width, []

    def note(tensor: Tensor) -> Tensor:
        saved.append(tensor.nbytes)
        return tensor

    with torch.device("meta"), torch.autograd.graph.saved_tensors_hooks(note, lambda t: t):
        network = build_network(config)
        shape = (1 + PATCH_GRID**2, width) if width else (config.channels, size, size)
        network(torch.empty(batch_size, *shape))
    weights = sum(weight.numel() for weight in network.parameters())
    needed = 4 * weights * COPIES_OF_WEIGHTS + sum(saved)
    on_cuda = default_device().type == "cuda"
    free = torch.cuda.mem_get_info()[0] if on_cuda else psutil.virtual_memory().available
    if needed > free:
        raise CapsightError(
            f"Preset {config.preset} at {size}x{size} with {len(config.labels)} classes has "
            f"{weights:,} weights and needs about {needed / 1e9:.1f} GB, but {free / 1e9:.1f} GB "
            "are free. Use a smaller --size or --batch-size, or --preset compact or pretrained."
        )
