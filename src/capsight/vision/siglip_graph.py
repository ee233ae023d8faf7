"""SigLIP's image tower as ONNX nodes, for one image. `siglip.ImageTower` is its plain twin.

Shapes: S pixels a side, T patches, D width, H heads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from capsight.runtime.graph_builder import Floats, GraphBuilder, Weights

EPSILON = 1e-6
Linear = Callable[[str, Floats, Floats | None], str]


@dataclass(frozen=True)
class TowerGraph:
    graph: GraphBuilder
    weights: Weights  # Under the keys of `ImageTower`.
    linear: Linear  # One of the graph's, for the layers.
    outer_linear: Linear  # For the patches and the pooling, which suffer most in int8.
    layers: int = 12
    heads: int = 12

    def patches(self, pixels: str, size: int) -> str:
        """uint8 [1, S, S, 3] to the last layer's [T, D].

        Below the size that the tower was trained at, each patch takes the nearest position.
        """
        op, kernel = self.graph.op, self.weights("embeddings.patch_embedding.weight")
        side, grid = kernel.shape[-1], size // kernel.shape[-1]
        x = op("Div", op("Sub", op("Cast", pixels, to=1), 127.5), 127.5)
        x = op("Transpose", op("Reshape", x, [grid, side, grid, side, 3]), perm=[0, 2, 4, 1, 3])
        x = op("Reshape", x, [grid**2, -1])
        x = self.outer_linear(x, kernel.reshape(len(kernel), -1), None)
        x = op("Add", x, self.weights("embeddings.patch_embedding.bias") + self._positions(grid))
        for layer in (f"encoder.layers.{index}" for index in range(self.layers)):
            normed = self._norm(x, f"{layer}.layer_norm1")
            x = op("Add", x, self._attention(normed, f"{layer}.self_attn"))
            normed = self._norm(x, f"{layer}.layer_norm2")
            x = op("Add", x, self._mlp(normed, f"{layer}.mlp", self.linear))
        return self._norm(x, "post_layernorm")

    def pooled(self, patches: str) -> str:
        """[T, D] to [1, D], in the space that the two towers share.

        The one query is constant, so it takes in the keys' projection, and the values' can wait
        until the patches are summed.
        """
        op, (weight, bias) = self.graph.op, self._layer("head.attention.in_proj", "_")
        to_queries, to_keys, to_values = weight.reshape(3, self.heads, -1, weight.shape[1])
        query_bias, _, value_bias = bias.reshape(3, self.heads, -1)
        query = to_queries @ self.weights("head.probe").ravel() + query_bias
        scorers = (query[..., None] * to_keys).sum(1) / query.shape[1] ** 0.5  # [H, D]
        shares = op("Softmax", op("MatMul", scorers, op("Transpose", patches)))  # [H, T]
        x = op("MatMul", op("Unsqueeze", op("MatMul", shares, patches), [1]), to_values.mT)
        x = op("Add", op("Reshape", x, [1, -1]), value_bias.ravel())
        x = self.graph.float_linear(x, *self._layer("head.attention.out_proj"))
        return op(
            "Add", x, self._mlp(self._norm(x, "head.layernorm"), "head.mlp", self.outer_linear)
        )

    def _positions(self, grid: int) -> Floats:
        table = self.weights("embeddings.position_embedding.weight")
        trained = round(len(table) ** 0.5)
        nearest = np.arange(grid) * trained // grid
        return table[(trained * nearest[:, None] + nearest).ravel()]

    def _attention(self, x: str, name: str) -> str:
        op, parts = self.graph.op, [self._layer(f"{name}.{part}_proj") for part in "qkv"]
        weight, bias = map(np.concatenate, zip(*parts, strict=True))
        x = op("Reshape", self.linear(x, weight, bias), [0, 3 * self.heads, -1])
        split = partial(self.graph.ops, 3, "Split", num_outputs=3)
        queries, keys, values = split(op("Transpose", x, perm=[1, 0, 2]))  # Each [H, T, D / H].
        scores = op("MatMul", queries, op("Transpose", keys, perm=[0, 2, 1]))
        scores = op("Mul", scores, (weight.shape[1] / self.heads) ** -0.5)
        x = op("Transpose", op("MatMul", op("Softmax", scores), values), perm=[1, 0, 2])
        return self.linear(op("Reshape", x, [0, -1]), *self._layer(f"{name}.out_proj"))

    def _mlp(self, x: str, name: str, linear: Linear) -> str:
        op, (weight, bias) = self.graph.op, self._layer(f"{name}.fc2")
        x = op("Gelu", linear(x, *self._layer(f"{name}.fc1")), approximate="tanh")
        if linear != self.graph.int8_linear:
            return linear(x, weight, bias)
        # A few patches are far larger than the rest here, and one int8 scale would crush those.
        peaks = op("Max", op("ReduceMax", x, [1]), 1.0)
        x = linear(op("Mul", x, op("Reciprocal", peaks)), weight, None)
        return op("Add", op("Mul", x, peaks), bias)

    def _norm(self, x: str, name: str) -> str:
        return self.graph.op("LayerNormalization", x, *self._layer(name), epsilon=EPSILON)

    def _layer(self, name: str, joint: str = ".") -> tuple[Floats, Floats]:
        return self.weights(f"{name}{joint}weight"), self.weights(f"{name}{joint}bias")
