"""SigLIP's image tower, rearranged for int8. `ImageTower` is its plain twin.

Shapes: T tokens, D width. It takes one image at a time.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from capsight.vision.siglip import AttentionPooling, ImageTower, Layer, Output

# After these layers' attention, so many tokens are merged into their likes.
FAST_MERGES = {2: 40, 5: 40, 8: 40}


class LeanTower(nn.Module):
    def __init__(self, tower: ImageTower, merges: Mapping[int, int]) -> None:
        """With merges, the patches lose their places, and only the pooled output is of use."""
        super().__init__()
        self.tower, self.merges, self.pooling = tower, merges, _Pooling(tower.head)

    def forward(self, images: Tensor) -> Output:
        tower, side = self.tower, self.tower.patch_size
        weights = dict(tower.embeddings.named_parameters())
        patches = images[0].unflatten(2, (-1, side)).unflatten(1, (-1, side)).permute(1, 3, 0, 2, 4)
        x = patches.flatten(2).flatten(0, 1) @ weights["patch_embedding.weight"].flatten(1).T
        x = x + (weights["patch_embedding.bias"] + weights["position_embedding.weight"])
        sizes = None
        for index, layer in enumerate(tower.encoder["layers"].children()):
            assert isinstance(layer, Layer)
            x, keys = _attend(layer, x, sizes)
            if index in self.merges:
                x, sizes = _merged(x, sizes, keys, self.merges[index])
            x = x + _mlp(layer, x)
        x = tower.post_layernorm(x)
        return Output(x[None], self.pooling(x, sizes))


class _Pooling(nn.Module):
    """The one query is constant, so it takes in the keys' projection, and the values' can wait
    until the tokens are summed."""

    scorers: Tensor  # [heads, D]
    to_values: Tensor  # [heads, D, D / heads]

    @torch.no_grad()
    def __init__(self, head: AttentionPooling) -> None:
        super().__init__()
        self.head, attention = head, head.attention
        to_q, to_k, to_v = attention.in_proj_weight.unflatten(0, (3, attention.num_heads, -1))
        query_bias, _, value_bias = attention.in_proj_bias.chunk(3)
        query = to_q @ head.probe.flatten() + query_bias.view(len(to_q), -1)
        self.register_buffer("scorers", (query[..., None] * to_k).sum(1) / query.shape[1] ** 0.5)
        self.register_buffer("to_values", to_v.mT.clone())
        self.register_buffer("value_bias", value_bias.clone())

    def forward(self, x: Tensor, sizes: Tensor | None) -> Tensor:
        scores = self.scorers @ x.T if sizes is None else self.scorers @ x.T + sizes.log().T
        values = ((scores.softmax(1) @ x)[..., None] * self.to_values).sum(1).flatten()
        pooled = self.head.attention.out_proj(values[None] + self.get_buffer("value_bias"))
        return pooled + self.head.mlp(self.head.layernorm(pooled))


def _linear(layer: nn.Module, x: Tensor) -> Tensor:
    """`nn.Linear` would export as a Gemm, which ONNX Runtime does not fuse with its scaling."""
    return x @ layer.get_parameter("weight").T + layer.get_parameter("bias")


def _attend(layer: Layer, x: Tensor, sizes: Tensor | None) -> tuple[Tensor, Tensor]:
    *inward, outward = layer.self_attn.values()
    normed = layer.layer_norm1(x)
    queries, keys, values = (_linear(projection, normed) for projection in inward)
    q, k, v = (part.unflatten(1, (layer.heads, -1)) for part in (queries, keys, values))
    scores = q.transpose(0, 1) @ k.permute(1, 2, 0) * q.shape[2] ** -0.5
    if sizes is not None:  # A merged token counts as all that it stands for.
        scores = scores + sizes.log().T
    attended = (scores.softmax(2) @ v.transpose(0, 1)).transpose(0, 1).flatten(1)
    return x + _linear(outward, attended), keys


def _mlp(layer: Layer, x: Tensor) -> Tensor:
    hidden = nn.functional.gelu(_linear(layer.mlp.fc1, layer.layer_norm2(x)), approximate="tanh")
    # A few tokens are far larger than the rest here, and one int8 scale for all would crush those.
    peaks = hidden.amax(1, keepdim=True).clamp(min=1)
    return (hidden * (1 / peaks)) @ layer.mlp.fc2.weight.T * peaks + layer.mlp.fc2.bias


def _merged(x: Tensor, sizes: Tensor | None, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Token merging (Bolya et al., arXiv:2210.09461). `sizes` [T, 1] count each token's patches."""
    sizes = torch.ones_like(x[:, :1]) if sizes is None else sizes
    keys = nn.functional.normalize(keys - keys.mean(0))
    likeness, partners = (keys[::2] @ keys[1::2].T).max(1)
    order = likeness.argsort(descending=True)
    sums = torch.cat([x * sizes, sizes], dim=1)
    givers, takers = sums[::2], sums[1::2]
    goes_to = torch.arange(len(takers))[:, None] == partners[order[:count]]
    sums = torch.cat([givers[order[count:]], takers + goes_to.float() @ givers[order[:count]]])
    return sums[:, :-1] / sums[:, -1:], sums[:, -1:]
