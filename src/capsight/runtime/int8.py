"""The int8 of exports, in standard operators."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from capsight.runtime.graph_builder import Floats, GraphBuilder, quantised_weight

SMALLEST_SHRUNK = 4096  # Weights in one tensor.


def int8_linear(graph: GraphBuilder, x: str, weight: Floats, bias: Floats | None = None) -> str:
    """[T, K] to [T, N], with one scale for all of `x`. ONNX Runtime fuses these nodes into one."""
    (codes, scales), zeros = quantised_weight(weight), np.zeros(len(weight), np.int8)
    x, scale, zero = graph.ops(3, "DynamicQuantizeLinear", x)
    x = graph.op("Cast", graph.op("MatMulInteger", x, codes, zero, zeros), to=1)
    x = graph.op("Mul", x, graph.op("Mul", scale, scales))
    return x if bias is None else graph.op("Add", x, bias)


def channel_linear(graph: GraphBuilder, x: str, weight: Floats, bias: Floats | None = None) -> str:
    """In float, with the weight laid out so that `shrink_weights` scales each output channel."""
    x = graph.op("MatMul", x, graph.op("Transpose", weight))
    return x if bias is None else graph.op("Add", x, bias)


def finished(graph: GraphBuilder, int8: bool) -> bytes:
    del graph.model.opset_import[1:]  # ONNX Runtime's own operators, which go unused.
    if int8:
        shrink_weights(graph.model.graph)
    return graph.model.SerializeToString()


def shrink_weights(graph: onnx.GraphProto) -> None:
    """Stores float weights as int8 with a scale a row. The runtime widens them once, on loading."""
    for tensor in list(graph.initializer):
        large = len(tensor.dims) > 1 and np.prod(tensor.dims) >= SMALLEST_SHRUNK
        if not large or tensor.data_type != onnx.TensorProto.FLOAT:
            continue
        name, values = tensor.name, numpy_helper.to_array(tensor)
        scale = np.abs(values).max(tuple(range(1, values.ndim)), keepdims=True) / 127 + 1e-20
        codes = (values / scale).round().astype(np.int8)
        tensor.CopyFrom(numpy_helper.from_array(codes, f"{name}.int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        graph.node.insert(0, helper.make_node("Mul", [f"{name}.wide", f"{name}.scale"], [name]))
        widen = helper.make_node("Cast", [tensor.name], [f"{name}.wide"], to=onnx.TensorProto.FLOAT)
        graph.node.insert(0, widen)
