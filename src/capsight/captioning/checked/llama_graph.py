"""A Llama language model as one ONNX graph, which reads new tokens beside a cache of earlier ones.

Shapes: B sequences, T new tokens of each, C places in the cache, D width, G key-value heads,
Q query heads for each of those, E a head's width, W wanted rows, V tokens.
"""

from dataclasses import dataclass

import numpy as np

from capsight.runtime.graph_builder import CONTRIB, Floats, GraphBuilder, Weights


@dataclass(frozen=True)
class LlamaSizes:
    layers: int
    groups: int
    queries: int  # For each group.
    head_width: int
    rope_theta: float
    epsilon: float


def llama_graph(weights: Weights, head: Floats, sizes: LlamaSizes) -> GraphBuilder:
    """Inputs: embeddings [B, T, D]; positions [B, T]; a mask [B, T, T + C] to add to the attention
    scores; the W wanted among the B * T rows; each layer's keys and values, [B, G, C, E].

    Outputs: log probabilities [W, V]; the new keys and values, [2 * layers, B, G, T, E].
    """
    graph, width = GraphBuilder(), head.shape[1]
    op, x = graph.op, graph.input("embeddings", np.float32, ["B", "T", width])
    attention = _Attention(graph, sizes)
    wanted = graph.input("wanted", np.int64, ["W"])

    def normed_linear(x: str, norm: str, weight: Floats) -> str:
        # The norm's gains go into the weights, since they would make outliers of some channels.
        x = op("SimplifiedLayerNormalization", x, np.ones(width, np.float32), epsilon=sizes.epsilon)
        return graph.rotated_linear(x, weight * weights(f"{norm}.weight"))

    def joined(name: str, *parts: str) -> Floats:
        return np.concatenate([weights(f"{name}.{part}_proj.weight") for part in parts])

    x = op("Reshape", x, [-1, width])
    for layer in (f"layers.{index}" for index in range(sizes.layers)):
        heads = normed_linear(x, f"{layer}.input_layernorm", joined(f"{layer}.self_attn", *"qkv"))
        attended = op("Reshape", attention(heads, layer), [-1, width])
        x = op("Add", x, graph.rotated_linear(attended, joined(f"{layer}.self_attn", "o")))
        inward = joined(f"{layer}.mlp", "gate", "up")
        hidden = normed_linear(x, f"{layer}.post_attention_layernorm", inward)
        gates, ups = graph.ops(2, "Split", hidden, axis=1, num_outputs=2)
        hidden = op("Mul", op("QuickGelu", gates, alpha=1.0, domain=CONTRIB), ups)  # SiLU.
        x = op("Add", x, graph.rotated_linear(hidden, joined(f"{layer}.mlp", "down")))
    logits = normed_linear(op("Gather", x, wanted), "norm", head)
    graph.output("log_probabilities", op("LogSoftmax", logits), ["W", len(head)])
    cached = op("Concat", *(op("Unsqueeze", part, [0]) for part in attention.cached), axis=0)
    graph.output("cached", cached, [2 * sizes.layers, "B", sizes.groups, "T", sizes.head_width])
    return graph


class _Attention:
    """The cache is only read. Joining the new keys to it would copy all of it for each token."""

    def __init__(self, graph: GraphBuilder, sizes: LlamaSizes) -> None:
        self._graph, self._sizes, op = graph, sizes, graph.op
        self.cached: list[str] = []
        positions = graph.input("positions", np.float32, ["B", "T"])
        mask = graph.input("mask", np.float32, ["B", "T", "T+C"])
        self._mask = op("Unsqueeze", op("Tile", mask, [1, sizes.queries, 1]), [1])
        rates = sizes.rope_theta ** -np.linspace(0, 1, sizes.head_width // 2, endpoint=False)
        angles = op("Mul", op("Unsqueeze", positions, [1, 3]), np.tile(rates, 2).astype("f4"))
        signs = np.repeat(np.array([-1, 1], np.float32), len(rates))
        self._cos, self._sin = op("Cos", angles), op("Mul", op("Sin", angles), signs)
        self._shape = op("Concat", op("Shape", positions), [-1, sizes.head_width], axis=0)
        new = op("Shape", positions, start=1)
        self._new_and_old = op("Concat", new, op("Sub", op("Shape", mask, start=2), new), axis=0)

    def __call__(self, heads: str, layer: str) -> str:
        """[B * T, (Q + 2) * G * E] to [B, T, G * Q, E]."""
        graph, sizes, op = self._graph, self._sizes, self._graph.op
        groups, width = sizes.groups, sizes.head_width
        old_keys, old_values = (
            graph.input(f"{layer}.{part}", np.float32, ["B", groups, "C", width])
            for part in ("keys", "values")
        )
        x = op("Transpose", op("Reshape", heads, self._shape), perm=[0, 2, 1, 3])
        x, values = graph.ops(2, "Split", x, [groups * (sizes.queries + 1), groups], axis=1)
        swapped = op("Concat", *graph.ops(2, "Split", x, axis=3, num_outputs=2)[::-1], axis=3)
        x = op("Add", op("Mul", x, self._cos), op("Mul", swapped, self._sin))
        queries, keys = graph.ops(2, "Split", x, [groups * sizes.queries, groups], axis=1)
        self.cached += keys, values

        queries = op("Reshape", queries, [0, groups, -1, width])  # [B, G, Q * T, E]
        scores = [
            op("FusedMatMul", queries, part, transB=1, alpha=width**-0.5, domain=CONTRIB)
            for part in (keys, old_keys)
        ]
        shares = op("Softmax", op("Add", op("Concat", *scores, axis=3), self._mask))
        new, old = graph.ops(2, "Split", shares, self._new_and_old, axis=3)
        x = op("Add", op("MatMul", new, values), op("MatMul", old, old_values))
        x = op("Reshape", x, [0, groups * sizes.queries, -1, width])
        return op("Transpose", x, perm=[0, 2, 1, 3])
