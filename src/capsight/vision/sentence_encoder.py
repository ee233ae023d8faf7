"""A small multilingual BERT in int8, without torch. Translations get nearly the same embedding.

Shapes: T tokens, D width, H heads.
"""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from capsight.runtime.graph_cache import cached_graph
from capsight.runtime.hub import WEIGHTS, fetch_repository
from capsight.runtime.tensor_rows import TensorRows
from capsight.vision.embeddings import Floats, unit

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TOKENIZER, LAYERS, HEADS, WIDTH, EPSILON = "tokenizer.json", 12, 12, 384, 1e-12


class SentenceEncoder:
    def __init__(self) -> None:
        folder = fetch_repository(MINILM, [TOKENIZER, WEIGHTS])
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))  # It cuts at 128 tokens.
        self._table = TensorRows(folder / WEIGHTS, "embeddings.word_embeddings.weight")
        self._graph = cached_graph(MINILM, lambda file: _write_graph(folder / WEIGHTS, file))

    def __call__(self, text: str) -> Floats:
        """[D], of length 1."""
        return unit(self._graph(self._table[self._tokenizer.encode(text).ids])[0].mean(0))


def _write_graph(stored: Path, file: Path) -> None:
    """Token embeddings [T, D] to the last layer's [T, D]."""
    from capsight.runtime.graph_builder import GraphBuilder, stored_weights

    graph = GraphBuilder()
    op = graph.op

    def linear(x: str, name: str) -> str:
        return graph.rotated_linear(x, weights(f"{name}.weight"), weights(f"{name}.bias"))

    def norm(x: str, name: str) -> str:
        scale, bias = (weights(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        return op("LayerNormalization", x, scale, bias, epsilon=EPSILON)

    def heads(x: str, name: str, order: list[int]) -> str:
        return op("Transpose", op("Reshape", linear(x, name), [0, HEADS, -1]), perm=order)

    with stored_weights(stored) as weights:
        x = graph.input("tokens", np.float32, ["T", WIDTH])
        positions = weights("embeddings.position_embeddings.weight")
        positions += weights("embeddings.token_type_embeddings.weight")[0]
        x = norm(op("Add", x, op("Slice", positions, [0], op("Shape", x, end=1))), "embeddings")
        for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
            own, output = f"{layer}.attention.self", f"{layer}.attention.output"
            queries, values = (heads(x, f"{own}.{part}", [1, 0, 2]) for part in ("query", "value"))
            scores = op("MatMul", queries, heads(x, f"{own}.key", [1, 2, 0]))  # [H, T, T]
            shares = op("Softmax", op("Mul", scores, (WIDTH / HEADS) ** -0.5))
            mixed = op("Flatten", op("Transpose", op("MatMul", shares, values), perm=[1, 0, 2]))
            x = norm(op("Add", x, linear(mixed, f"{output}.dense")), output)
            wide = op("Gelu", linear(x, f"{layer}.intermediate.dense"))
            x = norm(op("Add", x, linear(wide, f"{layer}.output.dense")), f"{layer}.output")
    graph.output("states", x, ["T", WIDTH])
    graph.save(file)
