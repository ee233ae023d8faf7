"""Fits `fc1` in closed form, so that the LSTM cannot learn the training photos by heart.

A ridge regression predicts each photo's words from its features, and the main directions of those
predictions are its topics. The LSTM trains on leave-one-out predictions, which are as wrong as
those for a new photo will be.

Shapes: N photos, F features, V words, K topics.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from capsight.vision.cache import Features

TOPICS = 112
PENALTY = 4.0  # Times the features' total variance.
TRUTH_SHARE = 0.15  # Of the true topics, mixed into the predicted ones for training.
PHOTOS_AT_ONCE = 500


@dataclass(frozen=True)
class Topics:
    weight: Tensor  # [K, F], on the features as the ResNet gives them.
    bias: Tensor  # [K]
    for_training: Tensor  # [N, K]


def fit_topics(features: Features, words: Sequence[list[int]], vocab_size: int) -> Topics:
    """`words` holds each photo's word ids, once for each of its captions that has the word."""
    count = len(features)
    starts = range(0, count, PHOTOS_AT_ONCE)

    def photos() -> Iterator[Tensor]:
        return (torch.tensor(features[i : i + PHOTOS_AT_ONCE]).float() for i in starts)

    seen_in = torch.tensor([word for photo in words for word in set(photo)], dtype=torch.long)
    rarity = (count / (seen_in.bincount(minlength=vocab_size) + 1)).log().clamp(min=0.1)

    def bags() -> Iterator[Tensor]:
        for start in starts:
            ids = (torch.tensor(p, dtype=torch.long) for p in words[start : start + PHOTOS_AT_ONCE])
            counts = torch.stack([photo.bincount(minlength=vocab_size) for photo in ids])
            yield torch.nn.functional.normalize(counts * rarity)

    mean, mean_bag = _total(x.sum(0) for x in photos()), _total(y.sum(0) for y in bags())
    mean, mean_bag = mean / count, mean_bag / count
    deviation = (_total((x - mean).square().sum(0) for x in photos()) / count).sqrt()
    scale = deviation + deviation.mean() / 2 + 1e-6  # Some features are all but dead.

    def pairs() -> Iterator[tuple[Tensor, Tensor]]:
        return (((x - mean) / scale, y - mean_bag) for x, y in zip(photos(), bags(), strict=True))

    variances, axes = torch.linalg.eigh(_total(x.T @ x for x, _ in pairs()))
    variances = variances.clamp(min=0)
    whiten = axes / (variances + PENALTY * variances.sum() / count + 1e-6).sqrt()  # [F, F]
    regression = whiten @ (whiten.T @ _total(x.T @ y for x, y in pairs()))  # [F, V]
    predictions = variances.sqrt()[:, None] * (axes.T @ regression)
    _, strengths, directions = torch.svd_lowrank(predictions, min(TOPICS + 20, vocab_size))
    to_topics = (directions / (strengths + 1e-3).sqrt())[:, :TOPICS]  # [V, K]
    weight = regression @ to_topics

    def left_out(x: Tensor, truth: Tensor) -> Tensor:
        leverage = ((x @ whiten).square().sum(1, keepdim=True) + 1 / count).clamp(max=0.99)
        return ((x @ weight - leverage * truth) / (1 - leverage)).lerp(truth, TRUTH_SHARE)

    topics = torch.cat([left_out(x, y @ to_topics) for x, y in pairs()])
    size = topics.square().mean().sqrt() + 1e-6
    weight = weight.T / scale / size
    return Topics(weight, -weight @ mean, topics / size)


def _total(parts: Iterator[Tensor]) -> Tensor:
    return sum(parts, start=next(parts))
