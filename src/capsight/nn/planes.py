"""Transforms under which a correlation on a small grid is one real product in each of P planes.

A correlation is the transpose of a product of polynomials, and those are multiplied at points: the
roots of unity, which is the Fourier transform, and zero and infinity, which spare a complex pair.
A complex product takes three real ones. For 6x6 outputs of 5x5 taps, P is 142 in place of 900.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class Transform:
    """From a grid to planes: along the rows, along the columns, and sums of four at most."""

    across: Array  # [n, columns]
    down: Array  # [m, rows]
    sums: Array  # [P, m * n]

    @property
    def size(self) -> tuple[int, int]:
        return self.down.shape[1], self.across.shape[1]

    @cached_property
    def dense(self) -> Array:
        """[P, rows, columns]"""
        return self.down.T @ self.sums.reshape(-1, len(self.down), len(self.across)) @ self.across

    def stages(self, rows: int, columns: int) -> list[Array]:
        """Sparse matrices to apply in turn to the flattened top left of the grid."""
        across = np.kron(np.eye(rows), self.across[:, :columns])
        return [across, np.kron(self.down[:, :rows], np.eye(len(self.across))), self.sums]

    def needed(self, rows: int, columns: int) -> slice:
        """The planes outside which the top left of a grid gives zero."""
        (found,) = (abs(self.dense[:, :rows, :columns]).max((1, 2)) > ROUNDING).nonzero()
        return slice(int(found[0]), int(found[-1]) + 1)


class Transforms(NamedTuple):
    """outputsᵀ (inputs x * taps w) is the correlation of x with w."""

    inputs: Transform
    taps: Transform
    outputs: Transform


@lru_cache(maxsize=16)
def transforms(outputs: tuple[int, ...], taps: tuple[int, ...]) -> Transforms:
    (rows, down), (columns, across) = map(_axis, outputs, taps)

    def place(pair: tuple[int, int]) -> int:
        """A phase that lacks the last row or column of taps is zero at infinity along that axis.
        In this order, the planes that it does need lie together."""
        return (1, 0, 2, 3)[(pair[0] == len(rows) - 1) + 2 * (pair[1] == len(columns) - 1)]

    planes = []
    for u, v in sorted(product(range(len(rows)), range(len(columns))), key=place):
        point = np.outer(rows[u], columns[v]).ravel()
        re, im = point.real, point.imag
        if not im.any():
            planes.append((re, re, re))
        elif im[im.nonzero()][0] > 0:  # Its conjugate is left out, and would add as much again.
            planes += [(re + im, re, 2 * (re - im)), (re, im - re, -2 * im), (im, re + im, -2 * re)]
    sums = map(np.array, zip(*planes, strict=True))
    return Transforms(*map(Transform, across, down, sums))


def _axis(outputs: int, taps: int) -> tuple[Array, list[Array]]:
    """In one dimension: n real coordinates each for the inputs, the taps and the outputs, and the
    complex [n, n] matrix that turns coordinates into the values at the points."""
    n = outputs + taps - 1
    roots = max(n - 2, 0)

    def values(length: int) -> Array:
        """[n, length]: at the roots of unity, at zero and at infinity."""
        waves = np.exp(2j * np.pi * np.outer(range(roots), range(length)) / max(roots, 1))
        return np.concatenate([waves, np.eye(length)[[0, -1]]])[:n]

    points = np.eye(n, dtype=complex)
    for u in range(1, (roots + 1) // 2):
        points[np.ix_([u, roots - u], [u, roots - u])] = [[1, 1j], [1, -1j]]
    at_points = np.linalg.inv(values(n)).T, values(taps), values(outputs)
    return points, [np.linalg.solve(points, matrix).real for matrix in at_points]
