"""SmolVLM's frozen language model under an adapter that learns. `recipes/writer` uses it too.

The plain model has read each image and prompt, so only the answers pass through the network. An
image's answers form a tree, in which what several begin with is read once.

Shapes: B images, T tokens in a tree, C places in a context, N predicted tokens, S the
states' width.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from capsight.captioning.checked.language_model import Adapter, Tokens, beginnings
from capsight.captioning.checked.smolvlm import EMBEDDINGS
from capsight.captioning.checked.smolvlm_torch import Llama
from capsight.runtime.devices import compute_dtype, default_device
from capsight.runtime.hub import WEIGHTS, fetch_repository
from capsight.runtime.tensor_rows import TensorRows

Tree: TypeAlias = Mapping[Tokens, int]  # Each node's place. A node is an answer's beginning.


class AdaptedModel(nn.Module):
    def __init__(self, name: str, start: Adapter) -> None:
        super().__init__()
        self.llama = Llama(name, device := default_device(), compute_dtype(device))
        self.adapter = nn.ParameterList(torch.tensor(part, device=device) for part in start)
        self._embeddings = TensorRows(fetch_repository(name, [WEIGHTS]) / WEIGHTS, EMBEDDINGS)

    def forward(self, rows: Tensor, places: Tensor, tokens: Tensor, *trees: Tensor) -> Tensor:
        """The mean loss of [N] tokens, each of which follows a place in a row's tree."""
        return -self.log_probabilities(self.states(*trees)[rows, places], tokens).mean()

    def states(self, x: Tensor, positions: Tensor, mask: Tensor, cache: Tensor) -> Tensor:
        """[B, T, S], from what `inputs` gives."""
        return self.llama(x, positions, mask, list(cache), list(self.adapter))[0]

    def log_probabilities(self, states: Tensor, tokens: Tensor) -> Tensor:
        """Of [N] tokens after [N, S] states."""
        return self.llama.following(states)[range(len(tokens)), tokens]

    def inputs(self, contexts: Sequence[NDArray[Any]], trees: Sequence[Tree]) -> list[Tensor]:
        count, length = max(map(len, trees)), max(context.shape[2] for context in contexts)
        layers, groups, _, width = contexts[0].shape
        cache = torch.zeros(layers, len(trees), groups, length, width, dtype=self.llama.dtype)
        tokens, positions = np.zeros((2, len(trees), count), int)
        mask = np.full((len(trees), count, count + length), -np.inf, np.float32)
        for row, (context, tree) in enumerate(zip(contexts, trees, strict=True)):
            start = context.shape[2]
            cache[:, row, :, :start], mask[row, :, count : count + start] = torch.tensor(context), 0
            for node, place in tree.items():
                tokens[row, place], positions[row, place] = node[-1], start + len(node) - 1
                mask[row, place, [tree[earlier] for earlier in beginnings([node])]] = 0
        x = self._embeddings[tokens.ravel().tolist()].reshape(*tokens.shape, -1)
        return [torch.as_tensor(part).to(self.llama.device) for part in (x, positions, mask, cache)]

    def arrays(self) -> Adapter:
        return [part.detach().cpu().numpy() for part in self.adapter]


def tree_of(texts: Sequence[Tokens]) -> Tree:
    return {node: place for place, node in enumerate(beginnings(texts))}
