"""Training from captions alone: the decoder writes a scene's captions from its noisy embedding.

The noise stands in for the gap between a text's embedding and a photo's gist.
"""

import hashlib
import json
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from capsight.captions.transformer.losses import token_losses
from capsight.captions.transformer.network import Inputs, Network
from capsight.captions.transformer.rows import Rows
from capsight.captions.transformer.runtime import Transformer
from capsight.devices import autocast, default_device
from capsight.files.model_folder import ModelFolder
from capsight.files.splits import held_out
from capsight.inference.grounding import HINT_FLOOR, HINT_SCALE
from capsight.training.task import Indices, Validation

BATCH_TOKENS = 1800
MOST_HELD_OUT = 200
# The most noise, in lengths of an embedding: in any direction, and in those that scenes vary in.
WHITE_NOISE, SCENE_NOISE = 1.5, 0.7


class TextLoss(nn.Module):
    words: Tensor

    def __init__(self, network: Network, words: Tensor, mean_length: float) -> None:
        super().__init__()
        self.network, self.mean_length = network, mean_length
        self.register_buffer("words", words, persistent=False)

    def forward(self, gists: Tensor, tokens: Tensor, positions: Tensor, targets: Tensor) -> Tensor:
        hints = HINT_SCALE * (gists @ self.words.T - HINT_FLOOR).relu()
        logits = self.network(Inputs(gists, hints), tokens, positions)
        total = token_losses(logits, targets).sum()
        # Batches are sorted by length, so a batch's own mean would favour short rows.
        return total / (len(tokens) * self.mean_length)


class TextTask:
    def __init__(self, captioner: Transformer, tokens: Sequence[Sequence[list[int]]]) -> None:
        """`tokens` holds the encoded captions of each of the index's scenes."""
        self.captioner = captioner
        chosen = held_out(map(str, range(len(tokens))), MOST_HELD_OUT)
        self.rows, self.validation = (
            Rows([scene if (str(i) in chosen) == wanted else [] for i, scene in enumerate(tokens)])
            for wanted in (False, True)
        )
        self.scenes = torch.tensor(captioner.index.scene_vectors)
        self.spread = self.scenes.square().mean(0).sqrt()
        words = torch.tensor(captioner.index.word_vectors)
        self.model = TextLoss(captioner.network, words, float(self.rows.lengths.mean()))
        self.digest = hashlib.sha256(
            json.dumps([captioner.vocabulary.words, tokens]).encode()
        ).hexdigest()

    def batches(self, random: np.random.Generator) -> list[Indices]:
        return self.rows.batches(random, BATCH_TOKENS)

    def inputs(self, indices: Indices) -> tuple[Tensor, ...]:
        gists = self.scenes[self.rows.photo_of[indices]]
        white, varied = torch.randn(2, *gists.shape) * torch.rand(2, len(gists), 1)
        noise = WHITE_NOISE * white / gists.shape[1] ** 0.5 + SCENE_NOISE * varied * self.spread
        return gists + noise, *self.rows.tensors(indices)

    def validate(self) -> Validation:
        rows, device, total = self.validation, default_device(), 0.0
        for indices in rows.batches(np.random.default_rng(0), BATCH_TOKENS):
            inputs = (self.scenes[rows.photo_of[indices]], *rows.tensors(indices))
            with autocast(device):
                total += float(self.model(*(x.to(device) for x in inputs))) * len(indices)
        loss = total * self.model.mean_length / float(rows.lengths.sum())
        return Validation(-loss, {"validation_loss": loss})

    def save(self, folder: ModelFolder) -> None:
        self.captioner.save(folder)
