"""Writes an ONNX graph node by node, from NumPy weights.

For a plain transformer this takes seconds and little memory, where tracing it in torch takes most
of a minute and gigabytes.

Shapes: T rows, K inputs and N outputs of a linear layer.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx  # It also teaches NumPy bfloat16, which some weights are stored in.
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper
from safetensors import SafetensorError, safe_open

from capsight.errors import CapsightError

Floats: TypeAlias = NDArray[np.float32]
Weights: TypeAlias = Callable[[str], Floats]  # A tensor by its key.
Value: TypeAlias = str | NDArray[Any] | float | list[int]  # A node's output, or a constant.

OPSET, IR_VERSION, CONTRIB = 21, 10, "com.microsoft"
WEIGHT_RANGE = 64  # Of int8's 127: without VNNI, sums of full-range products overflow.
ROTATED = 64  # Channels that one Hadamard matrix mixes.


@contextmanager
def stored_weights(file: Path, prefix: str = "") -> Iterator[Weights]:
    """The file is opened anew for each tensor, or every page read would stay in memory."""

    def read(key: str) -> Floats:
        with safe_open(file, framework="numpy") as stored:
            return stored.get_tensor(prefix + key).astype(np.float32)

    try:
        yield read
    except SafetensorError as error:
        raise CapsightError(f"{file} is damaged ({error}). Delete it, or copy it again.") from error


class GraphBuilder:
    def __init__(self) -> None:
        self.model = helper.make_model(
            helper.make_graph([], "capsight", [], []),
            opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(CONTRIB, 1)],
            ir_version=IR_VERSION,
        )
        self._graph, self._names = self.model.graph, (f"v{number}" for number in count())

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        self._graph.input.append(_described(name, dtype, shape))
        return name

    def output(self, name: str, value: str, shape: Sequence[int | str]) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_described(name, np.float32, shape))

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        return self.ops(1, kind, *inputs, **attributes)[0]

    def ops(self, outputs: int, kind: str, *inputs: Value, **attributes: Any) -> list[str]:
        """A node with several outputs."""
        given, made = list(map(self._named, inputs)), [next(self._names) for _ in range(outputs)]
        self._graph.node.append(helper.make_node(kind, given, made, **attributes))
        return made

    def float_linear(self, x: str, weight: Floats, bias: Floats | None = None) -> str:
        """[T, K] to [T, N]. As in torch, `weight` is [N, K]."""
        product = self.op("MatMul", x, weight.T)
        return product if bias is None else self.op("Add", product, bias)

    def rotated_linear(self, x: str, weight: Floats, bias: Floats | None = None) -> str:
        """Likewise in int8, for inputs with outliers. No row has a say in another's result.

        Each row has its own scale, and a rotation first spreads a large channel over its
        neighbours (QuaRot, Ashkboos et al., arXiv:2404.00456). The weights take the same turn.
        """
        rotation = _hadamard(ROTATED)
        turned = (weight.reshape(-1, ROTATED) @ rotation).reshape(weight.shape)
        x = self.op("MatMul", self.op("Reshape", x, [-1, ROTATED]), rotation)
        x = self.op("Reshape", x, [-1, weight.shape[1]])
        peaks = self.op("Add", self.op("ReduceMax", self.op("Abs", x), [1]), 1e-9)  # [T, 1]
        middle, (codes, scales) = np.array(128, np.uint8), quantised_weight(turned)
        x = self.op("QuantizeLinear", self.op("Div", x, peaks), 1 / 127, middle)
        x = self.op("MatMulIntegerToFloat", x, codes, 1 / 127, scales, middle, domain=CONTRIB)
        x = self.op("Mul", x, peaks)
        return x if bias is None else self.op("Add", x, bias)

    def save(self, file: Path) -> None:
        """With the weights in a file beside it, which the runtime maps and need not copy."""
        onnx.save(self.model, file, save_as_external_data=True, location=f"{file.name}.data")

    def _named(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None, order="C")
        self._graph.initializer.append(numpy_helper.from_array(array, name := next(self._names)))
        return name


def _described(name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def quantised_weight(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """[N, K] to codes [K, N] and scales [N]."""
    scales = (np.abs(weight).max(1) / WEIGHT_RANGE).clip(min=1e-30)
    return (weight / scales[:, None]).round().astype(np.int8).T, scales


def _hadamard(size: int) -> Floats:
    """Orthonormal, and its own inverse."""
    places = np.arange(size)
    return ((-1.0) ** np.bitwise_count(places[:, None] & places) / size**0.5).astype(np.float32)
