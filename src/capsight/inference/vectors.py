"""Arithmetic on rows of vectors."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]


def dots(left: Floats, right: Floats) -> Floats:
    """`left @ right.T`, on one thread and rounded alike at any batch size."""
    return np.vecdot(left[:, None], right)


def log_odds(shares: Floats) -> Floats:
    shares = shares.clip(0.01, 0.99)
    return np.log(shares / (1 - shares))


def unit(vectors: NDArray[Any]) -> Floats:
    vectors = vectors.astype(np.float32)
    vectors /= np.sqrt(np.vecdot(vectors, vectors))[..., None] + 1e-9
    return vectors


def quantised(vectors: Floats) -> NDArray[np.int8]:
    return (127 * vectors / (np.abs(vectors).max(1, keepdims=True) + 1e-9)).round().astype(np.int8)


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)
