"""Training from captions alone: the decoder writes a scene's captions from its noisy embedding.

The noise stands in for the gap between a text's embedding and what the decoder reads of a photo.
"""

import hashlib
import json

import numpy as np
import torch
from torch import Tensor

from capsight.captioning.models.text import TextModel
from capsight.datasets.splits import held_out
from capsight.runtime.model_folder import ModelFolder
from capsight.training.captioners.losses import RowLoss
from capsight.training.captioners.rows import Rows
from capsight.training.captioners.text.indexing import Tokens
from capsight.training.task import Indices, Validation

MOST_HELD_OUT = 200
# The most noise, in lengths of an embedding: in any direction, and in those that scenes vary in.
WHITE_NOISE, SCENE_NOISE = 1.5, 0.7


class TextTask:
    def __init__(self, captioner: TextModel, tokens: Tokens) -> None:
        """`tokens` holds the encoded captions of each of the index's scenes."""
        self.captioner = captioner
        chosen = held_out(map(str, range(len(tokens))), MOST_HELD_OUT)
        self.rows, self.validation = (
            Rows([scene if (str(i) in chosen) == wanted else [] for i, scene in enumerate(tokens)])
            for wanted in (False, True)
        )
        self.scenes = torch.tensor(captioner.datastore.index.scene_vectors)
        self.spread = self.scenes.square().mean(0).sqrt()
        self.model = RowLoss(captioner.network, float(self.rows.lengths.mean()))
        self.digest = hashlib.sha256(
            json.dumps([captioner.vocabulary.words, tokens]).encode()
        ).hexdigest()

    def batches(self, random: np.random.Generator) -> list[Indices]:
        return self.rows.batches(random)

    def inputs(self, indices: Indices) -> tuple[Tensor, ...]:
        embeddings = self.scenes[self.rows.photo_of[indices]]
        white, varied = torch.randn(2, *embeddings.shape) * torch.rand(2, len(embeddings), 1)
        noise = (
            WHITE_NOISE * white / embeddings.shape[1] ** 0.5 + SCENE_NOISE * varied * self.spread
        )
        return embeddings + noise, *self.rows.tensors(indices)

    def validate(self) -> Validation:
        loss = self.model.over(self.validation, lambda scenes: self.scenes[scenes])
        return Validation(-loss, {"validation_loss": loss})

    def save(self, folder: ModelFolder) -> None:
        self.captioner.save(folder)
