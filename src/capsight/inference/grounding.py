"""What SigLIP sees in a photo, in the terms of a decoder that learnt from text alone.

SigLIP's towers share a space, but photos and texts lie apart in it. So a photo is replaced by its
gist: the mean of the described scenes most like it, plus a little of the photo itself. The same
scenes, and the embeddings of single words, say how likely each thing is to be in the photo.

Shapes: B photos, D SigLIP's width, R the reduced width, N scenes, V tokens, C things.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from capsight.files.model_folder import Section

Floats: TypeAlias = NDArray[np.floating[Any]]
NEIGHBOURS = 64
HINT_FLOOR, HINT_SCALE = 0.1, 10
WORD_PROMPT = "a photo of {}"


class GroundingSettings(Section):
    temperature: float = 0.04
    photo_share: float = 0.3
    gist_scale: float = 1.0
    # Weights of the scenes' vote, of the word's likeness to the photo, and a constant.
    presence: tuple[float, float, float] = (1, 0, 0)
    # Naming a thing less likely than this costs `doubt_cost` for each unit of log odds below.
    sure_of_object: float = 0.8
    sure_of_other: float = 0.3
    doubt_cost: float = 1.0
    search_share: float = 0.5  # Of that cost, which is paid during the search already.
    mention_reward: float = 0.0  # For each likely thing that a caption names.
    agreement_reward: float = 0.0  # For being like the other candidates.
    # Weights of `Writer.signs`, and a constant.
    confidence: tuple[float, ...] = (0, 0, 0, 0, 0)
    keyword_threshold: float = 0.25


@dataclass(frozen=True)
class Space:
    """The main directions of the scenes' embeddings, with the centre of each kind of input."""

    basis: Floats  # [D, R]
    text_mean: Floats  # [D]
    word_mean: Floats
    photo_mean: Floats

    def texts(self, embeddings: Floats) -> Floats:
        return self._reduce(embeddings, self.text_mean)

    def words(self, embeddings: Floats) -> Floats:
        return self._reduce(embeddings, self.word_mean)

    def photos(self, embeddings: Floats) -> Floats:
        return self._reduce(embeddings, self.photo_mean)

    def _reduce(self, embeddings: Floats, mean: Floats) -> Floats:
        return unit((unit(embeddings) - mean) @ self.basis.astype(np.float32))


@dataclass(frozen=True)
class Sight:
    photo: Floats  # [B, R]
    gist: Floats  # [B, R]
    votes: Floats  # [B, C] the share of the near scenes that name each thing
    likeness: Floats  # [B, C] of each thing's nearest word to the photo
    familiarity: Floats  # [B] the nearest scene's cosine
    not_a_photo: Floats  # [B] the share of the near scenes that are screenshots and the like


@dataclass(frozen=True)
class Index:
    """Unit vectors are stored as int8, each scaled to fill the range."""

    scenes: NDArray[np.int8]  # [N, R]
    scene_things: NDArray[np.int16]  # [N, most], padded with 0
    not_photos: NDArray[np.bool_]  # [N]
    words: NDArray[np.int8]  # [V, R], zero for a token that is no word
    thing_of: NDArray[np.int16]  # [V], 0 for a token that names nothing
    objects: NDArray[np.bool_]  # [C] whether a thing is one of COCO's object classes
    keywords: NDArray[np.int8]  # [keywords, R]

    @cached_property
    def scene_vectors(self) -> Floats:
        return unit(self.scenes)

    @cached_property
    def word_vectors(self) -> Floats:
        return unit(self.words)

    def hints(self, gists: Floats) -> Floats:
        """[B, V]"""
        return HINT_SCALE * np.maximum(0, gists @ self.word_vectors.T - HINT_FLOOR)

    def see(self, photos: Floats, settings: GroundingSettings) -> Sight:
        """`photos` are [B, R], from `Space.photos`."""
        cosines, count = photos @ self.scene_vectors.T, min(NEIGHBOURS, len(self.scenes))
        near = np.argpartition(cosines, -count, axis=1)[:, -count:]
        cosines = np.take_along_axis(cosines, near, 1)
        weights = np.exp((cosines - cosines.max(1, keepdims=True)) / settings.temperature)
        weights /= weights.sum(1, keepdims=True)
        mean = np.einsum("bn,bnr->br", weights, self.scene_vectors[near])
        gist = settings.gist_scale * unit(mean + settings.photo_share * photos)

        votes, likeness = np.zeros((2, len(photos), len(self.objects)), np.float32)
        rows = np.arange(len(photos))[:, None]
        np.add.at(votes, (rows[..., None], self.scene_things[near]), weights[..., None])
        nouns = np.flatnonzero(self.thing_of)
        np.maximum.at(likeness, (rows, self.thing_of[nouns]), photos @ self.word_vectors[nouns].T)
        not_a_photo = (weights * self.not_photos[near]).sum(1)
        return Sight(photos, gist, votes, likeness, cosines.max(1), not_a_photo)


def presence(sight: Sight, settings: GroundingSettings) -> Floats:
    """[B, C] log odds that a person would name each thing."""
    vote, word, constant = settings.presence
    return vote * log_odds(sight.votes) + word * sight.likeness + constant


def log_odds(shares: Floats) -> Floats:
    shares = shares.clip(0.01, 0.99)
    return np.log(shares / (1 - shares))


def unit(vectors: NDArray[Any]) -> Floats:
    vectors = vectors.astype(np.float32)
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def quantised(vectors: Floats) -> NDArray[np.int8]:
    return (127 * vectors / (np.abs(vectors).max(1, keepdims=True) + 1e-9)).round().astype(np.int8)
