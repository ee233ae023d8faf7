"""Rows of a stored matrix, such as a table of token embeddings, read without the rest."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open


class TensorRows:
    def __init__(self, file: Path, key: str) -> None:
        self._matrix = safe_open(file, framework="numpy").get_slice(key)
        if self._matrix.get_dtype() == "BF16":
            import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, which can take a second.

    def __getitem__(self, rows: Iterable[int]) -> NDArray[np.float32]:
        return np.concatenate([self._matrix[row : row + 1] for row in rows]).astype(np.float32)
