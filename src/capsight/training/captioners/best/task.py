"""Teaches a `best` model from cached features: by cross-entropy, and then by its own samples."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from capsight.captioning.models.best import BestModel
from capsight.datasets.encoded import EncodedSplit
from capsight.metrics.scores import Scorer
from capsight.runtime.model_folder import ModelFolder
from capsight.training.captioners.best.self_critical import Critic
from capsight.training.captioners.losses import RowLoss
from capsight.training.captioners.rows import Rows
from capsight.training.task import Indices, Validation


class BestTask:
    def __init__(
        self,
        captioner: BestModel,
        training: EncodedSplit,
        tokens: list[list[list[int]]],
        validation: EncodedSplit,
        by_cider: bool,
    ) -> None:
        """`tokens` are the training captions, encoded. Without `by_cider`, the loss validates."""
        self.captioner, self.training, self.validation = captioner, training, validation
        self.tokens, self.rows, self.by_cider = tokens, Rows(tokens), by_cider
        self.model = RowLoss(captioner.network, float(self.rows.lengths.mean()))
        self.digest = training.digest + validation.digest

    def batches(self, random: np.random.Generator) -> list[Indices]:
        return self.rows.batches(random)

    def inputs(self, indices: Indices) -> tuple[Tensor, ...]:
        return _features(self.training, self.rows.photo_of[indices]), *self.rows.tensors(indices)

    def sampled_inputs(self, indices: Indices) -> tuple[Tensor, ...]:
        photos = self.rows.photo_of[indices]
        # Without dropout, so that the gradient is of the model that drew the samples.
        network = self.captioner.network.eval()
        return self._critic.lesson(network, _features(self.training, photos), photos.tolist())

    def validate(self) -> Validation:
        if self.by_cider:
            scores = self.validation.greedy_scores(self.captioner.decoder(), self._scorer)
            return Validation(scores["cider"], scores)
        encode = self.captioner.vocabulary.encode
        rows = Rows([[encode(text) for text in photo] for photo in self.validation.captions])
        loss = self.model.over(rows, lambda photos: _features(self.validation, photos))
        return Validation(-loss, {"validation_loss": loss})

    def save(self, folder: ModelFolder) -> None:
        self.captioner.save(folder)

    @cached_property
    def _critic(self) -> Critic:
        return Critic(self.tokens, self.captioner.vocabulary, self.captioner.config.search.tidy)

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.validation.captions)


def _features(split: EncodedSplit, photos: Indices) -> Tensor:
    return torch.from_numpy(split.features[photos]).float()
