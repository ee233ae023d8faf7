"""A backbone as an ONNX graph, from one photo's pixels to its features."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from capsight.runtime.model_folder import ModelFolder
from capsight.runtime.sessions import ENCODER, Graph, thread_count
from capsight.vision.preprocessing import Pixels, Preprocessing


@dataclass
class GraphEncoder:
    graph: Graph
    preprocessing: Preprocessing
    fingerprint: str

    @classmethod
    def load(cls, folder: ModelFolder, preprocessing: Preprocessing) -> Self:
        return cls(Graph.load(folder, ENCODER), preprocessing, folder.digests()[ENCODER][:24])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.graph.output_shapes[0][1:]

    def __call__(self, pixels: Pixels) -> NDArray[np.float16]:
        """One photo a call, since int8's scales would be shared by a batch."""
        if len(pixels) == 1:
            return self.graph(pixels)[0].astype(np.float16)
        with ThreadPoolExecutor(thread_count()) as pool:
            return np.concatenate(list(pool.map(self, pixels[:, None])))
