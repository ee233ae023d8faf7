"""Graphs, run by ONNX Runtime."""

import os
from pathlib import Path
from typing import Any, Self

import onnxruntime
import psutil
from numpy.typing import NDArray

from capsight.errors import CapsightError
from capsight.runtime.model_folder import ModelFolder

ENCODER, START, STEP = "encoder.onnx", "start.onnx", "step.onnx"
CAPSULES, DECODER = "capsules.onnx", "decoder.onnx"
MOST_THREADS = 16  # Past this, the search's Python code cannot keep up.


def thread_count() -> int:
    """One for each core that this process may use, unless OMP_NUM_THREADS says otherwise."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(wanted):
        return int(wanted)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else MOST_THREADS
    return min(psutil.cpu_count(logical=False) or allowed, allowed, MOST_THREADS)


class Graph:
    """A call stays on its caller's thread, and several threads may call at once."""

    def __init__(self, graph: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._names = [given.name for given in self._session.get_inputs()]
        self.output_shape = tuple(self._session.get_outputs()[0].shape)

    @classmethod
    def load(cls, folder: ModelFolder, name: str) -> Self:
        file = folder.verified(name)
        try:
            return cls(file)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise CapsightError(f"{file} cannot be loaded ({error}). Export again.") from error

    def __call__(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        return self._session.run(None, dict(zip(self._names, inputs, strict=True)))
