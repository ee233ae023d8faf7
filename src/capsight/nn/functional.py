"""The paper's non-linearity and loss."""

import torch
from torch import Tensor


def squash(vectors: Tensor, dim: int = -1) -> Tensor:
    """Scales each vector of length n to length n² / (1 + n²)."""
    length = lengths(vectors, dim).unsqueeze(dim)
    # Nothing is divided by the length, so a zero vector gives zero and a finite gradient.
    return vectors * (length / (1 + length.square())).to(vectors.dtype)


def lengths(vectors: Tensor, dim: int = -1) -> Tensor:
    """In float32 at least: half precision cannot tell lengths near 1 apart."""
    wide = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    length: Tensor = torch.linalg.vector_norm(wide, dim=dim)
    return length


def margin_loss(
    input: Tensor, target: Tensor, size_average: bool = True, *, absent_weight: float = 0.5
) -> Tensor:
    """Capsules [B, classes, D] against a one-hot or many-hot target [B, classes].

    Summed over the classes, then averaged over the batch or summed.
    """
    if target.shape != input.shape[:-1]:
        raise ValueError(
            f"target must be one-hot, of shape {list(input.shape[:-1])}, not {list(target.shape)}"
        )
    length = lengths(input)
    present = target.to(length.dtype)
    too_short, too_long = (0.9 - length).relu().square(), (length - 0.1).relu().square()
    losses = (present * too_short + absent_weight * (1 - present) * too_long).sum(-1)
    return losses.mean() if size_average else losses.sum()


def autocast_dtype(tensor: Tensor) -> torch.dtype:
    """The type that a matrix product would give `tensor` here."""
    device = tensor.device.type
    casting = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    if casting and tensor.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return tensor.dtype


def channels_last(images: Tensor) -> Tensor:
    """Unlike `contiguous`, this sets the strides of grey images too, and convolutions follow."""
    pixels = images.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format)
    return pixels.permute(0, 3, 1, 2)
