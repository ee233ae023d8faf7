"""Takes grids [rows, columns, m, n] to planes [P, m, n], and back by the transpose."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from capsight.nn import kernels
from capsight.nn.planes import ROUNDING, Transform
from capsight.nn.products import matmul

EVERY = slice(None)
STRIP = 64  # As in kernels/mix.c.
# Planes that lie a power of two apart would all compete for the same few lines of a cache.
GAP = 96


class Planes:
    """One transform, and memory for its planes, which is reused: fresh pages are slow to come by.

    A grid may be just the top left of the transform's. Its last stride must be 1, and none may
    be larger in m * n than the first.
    """

    def __init__(self, transform: Transform) -> None:
        self.transform = transform
        self.memory: Tensor | None = None

    def room(self, grid: Tensor, planes: slice = EVERY) -> Tensor:
        """Where the planes of such a grid lie."""
        m, n = grid.shape[2:]
        if self.memory is None:
            gap = GAP if kernels.usable(grid.dtype, grid) else 0
            self.memory = grid.new_empty(len(self.transform.sums), m * n + gap)
        return self.memory[planes, : m * n].unflatten(1, (m, n))

    def read(self, grid: Tensor, planes: slice = EVERY) -> Tensor:
        room = self.room(grid, planes)
        if kernels.usable(grid.dtype, grid):
            _mix(_program(self.transform, *self._cut(grid, planes), back=False), grid, room)
        else:
            flat = grid.reshape(len(grid) * grid.shape[1], -1)
            matmul(self._matrix(grid, planes), flat, out=room.flatten(1))
        return room

    def write(self, grid: Tensor, planes: slice = EVERY) -> None:
        room = self.room(grid, planes)
        if kernels.usable(grid.dtype, grid):
            _mix(_program(self.transform, *self._cut(grid, planes), back=True), room, grid)
        else:
            matrix = self._matrix(grid, planes).T.contiguous()
            grid.copy_(matmul(matrix, room.flatten(1)).view(grid.shape))

    def _cut(self, grid: Tensor, planes: slice) -> tuple[int, int, range]:
        return len(grid), grid.shape[1], range(len(self.transform.sums))[planes]

    def _matrix(self, grid: Tensor, planes: slice) -> Tensor:
        """[P, rows * columns]"""
        dense = self.transform.dense[planes, : len(grid), : grid.shape[1]]
        return torch.from_numpy(dense).flatten(1).to(grid)


@lru_cache(maxsize=128)
def _program(
    transform: Transform, rows: int, columns: int, planes: range, back: bool
) -> list[Tensor]:
    """The transform's stages as the one CSR matrix that `kernels/mix.c` takes."""
    across, down, sums = transform.stages(rows, columns)
    stages = [sums[planes].T, down.T, across.T] if back else [across, down, sums[planes]]
    counts, slots, factors, first = [0], [], [], 0
    for stage in stages:
        used = abs(stage) > ROUNDING
        counts += used.sum(1).tolist()
        slots += (first + used.nonzero()[1]).tolist()
        factors += stage[used].tolist()
        first += stage.shape[1]
    parts = np.cumsum(counts, dtype="i4"), np.array(slots, "i4"), np.array(factors, "f4")
    return [torch.from_numpy(part) for part in parts]


def _mix(program: list[Tensor], source: Tensor, target: Tensor) -> None:
    reads, writes = _slices(source), _slices(target)
    sums, threads = len(program[0]) - 1, torch.get_num_threads()
    slots = len(reads) + sums - len(writes)
    scratch = source.new_empty(threads, slots, STRIP, dtype=torch.float32)
    sizes = len(reads), len(writes), *source.shape[-2:]
    ends = source, reads, source.stride(-2), target, writes, target.stride(-2)
    kernels.run("mix", source.dtype, *sizes, *ends, sums, *program, scratch, threads)


def _slices(stack: Tensor) -> Tensor:
    """Where each matrix of [..., m, n] starts."""
    indices = np.indices(stack.shape[:-2]).reshape(stack.ndim - 2, -1)
    return torch.from_numpy(np.array(stack.stride()[:-2]) @ indices)
