"""Turns torch modules into ONNX graphs."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor, nn

from capsight.runtime.graph_builder import OPSET
from capsight.runtime.int8 import shrink_weights


class _Call(nn.Module):
    def __init__(self, owner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def graph_of(
    owner: nn.Module,
    function: Callable[..., Any],
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    free_axes: Mapping[str, Sequence[int]] | None = None,
) -> onnx.ModelProto:
    """`function` uses the weights of `owner`. `inputs` are examples, above 1 on their free axes."""
    free = [dict.fromkeys((free_axes or {}).get(n, ()), torch.export.Dim.DYNAMIC) for n in inputs]
    logging.disable(logging.WARNING)  # The exporter reports much that no user can act on.
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                _Call(owner, function).eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes={"inputs": tuple(free)} if free_axes else None,
                opset_version=OPSET,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this machine.
    return graph


def serialised(graph: onnx.ModelProto, int8: bool, products: bool = True) -> bytes:
    """With `int8`, all large weights are bytes. With `products` too, matrix products run in int8,
    and their scales then depend on the whole batch."""
    if int8 and products:
        graph = _with_int8_products(graph)
    if int8:
        shrink_weights(graph.graph)
    return graph.SerializeToString()


def _with_int8_products(graph: onnx.ModelProto) -> onnx.ModelProto:
    _fold_transposes(graph.graph)
    del graph.graph.value_info[:]  # The quantiser transposes weights, and would trip on these.
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            quantize_dynamic(
                graph,
                file := Path(folder, "int8.onnx"),
                op_types_to_quantize=["MatMul"],
                per_channel=True,
                reduce_range=True,  # Without VNNI, sums of full-range products overflow.
                weight_type=QuantType.QInt8,
                extra_options={"MatMulConstBOnly": True},
            )
            return onnx.load(file)
    finally:
        logging.disable(logging.NOTSET)


def _fold_transposes(graph: onnx.GraphProto) -> None:
    """A weight that serves twice is transposed at run time, where the quantiser passes it over."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in list(graph.node):
        if node.op_type == "Transpose" and node.input[0] in weights:
            values = numpy_helper.to_array(weights[node.input[0]])
            turned = values.transpose(helper.get_node_attr_value(node, "perm"))
            graph.initializer.append(numpy_helper.from_array(turned, node.output[0]))
            graph.node.remove(node)
