"""What SigLIP sees in a photo, in the terms of a decoder that learnt from text alone.

SigLIP's towers share a space, but photos and texts lie apart in it. So a photo is replaced by its
gist: the mean of the described scenes most like it, plus some of the photo itself. The same
scenes, and a linear probe learnt from all of them, say how likely each thing is to be there.

Shapes: B photos, D SigLIP's width, R the reduced width, N scenes, V tokens, C things.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from capsight.inference.examples import Examples
from capsight.inference.vectors import Floats, dots, log_odds, softmax, unit
from capsight.runtime.model_folder import Section


class GroundingSettings(Section):
    gist_temperature: float = 0.02
    vote_temperature: float = 0.045
    photo_share: float = 0.6
    # Weights of the scenes' vote and of the probe, both as log odds, and a constant.
    presence: tuple[float, float, float] = (1, 0, 0)
    # In the search, naming a thing less likely than this costs for each unit of log odds below.
    sure_of_object: float = 0.9
    sure_of_other: float = 0.3
    doubt_cost: float = 1.0
    # Among the finished candidates, beside their log probability:
    consensus_reward: float = 20  # times the CIDEr that the near scenes' captions would give;
    object_risk: float = 100  # times the number of false objects to expect;
    other_risk: float = 5  # likewise for other things;
    object_reward: float = 17  # for each likely object that is named;
    other_reward: float = 3  # likewise;
    oddity_cost: float = 0.7  # for each run of words that the scenes lack: "sitting on a cell".
    # Weights of `Judge.signs`, and a constant.
    confidence: tuple[float, float, float, float] = (0, 0, 0, 0)
    keyword_threshold: float = 0.27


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

    @cached_property
    def _axes(self) -> Floats:
        return np.ascontiguousarray(self.basis.T, np.float32)

    def _reduce(self, embeddings: Floats, mean: Floats) -> Floats:
        return unit(dots(unit(embeddings) - mean, self._axes))


@dataclass(frozen=True)
class Things:
    """The thing that each token names, if any. Thing 0 is nothing."""

    of_token: NDArray[np.int16]  # [V]
    # Two tokens that name something else together, as "hot dog" does, and that thing.
    pairs: NDArray[np.int32]  # [pairs, 3]
    objects: NDArray[np.bool_]  # [C] whether a thing is one of COCO's object classes

    def named_by(self, tokens: Sequence[int]) -> NDArray[np.int16]:
        """The thing at each token. A pair's is at its second."""
        things = self.of_token[list(tokens)]
        for place in range(1, len(tokens)):
            if (thing := self._of_pair.get((tokens[place - 1], tokens[place]))) is not None:
                things[place - 1 : place + 1] = 0, thing
        return things

    @cached_property
    def _of_pair(self) -> dict[tuple[int, int], int]:
        return {(first, second): thing for first, second, thing in self.pairs.tolist()}


@dataclass(frozen=True)
class Sight:
    photo: Floats  # [B, R]
    gist: Floats  # [B, R]
    near: NDArray[np.int64]  # [B, NEIGHBOURS] scenes
    weights: Floats  # [B, NEIGHBOURS] their shares of the vote
    votes: Floats  # [B, C] the log odds that a near scene names each thing
    probed: Floats  # [B, C] the probe's log odds
    familiarity: Floats  # [B] the nearest scene's cosine
    not_a_photo: Floats  # [B] the share of the near scenes that are screenshots and the like


@dataclass(frozen=True)
class Index(Examples):
    scene_things: NDArray[np.int16]  # [N, most], padded with 0
    not_photos: NDArray[np.bool_]  # [N]
    probe: Floats  # [C, R + 1] with the bias last
    keywords: NDArray[np.int8]  # [keywords, R]

    @cached_property
    def _probe(self) -> Floats:
        return self.probe.astype(np.float32)

    def see(self, photos: Floats, settings: GroundingSettings) -> Sight:
        """`photos` are [B, R], from `Space.photos`."""
        near, cosines = self.nearest(photos)
        sharp = softmax(cosines / settings.gist_temperature)
        mean = np.einsum("bn,bnr->br", sharp, self.scene_vectors[near])
        weights = softmax(cosines / settings.vote_temperature)
        votes = np.zeros((len(photos), len(self.probe)), np.float32)
        rows = np.arange(len(photos))[:, None, None]
        np.add.at(votes, (rows, self.scene_things[near]), weights[..., None])
        return Sight(
            photo=photos,
            gist=unit(mean + settings.photo_share * photos),
            near=near,
            weights=weights,
            votes=log_odds(votes),
            probed=dots(photos, self._probe[:, :-1]) + self._probe[:, -1],
            familiarity=cosines.max(1),
            not_a_photo=(sharp * self.not_photos[near]).sum(1),
        )
