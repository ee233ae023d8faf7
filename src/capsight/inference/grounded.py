"""Writes captions with a decoder that learnt from text: the built-in model, and preset `text`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from capsight.captioning.pipeline import CaptionerConfig, Description, Tagger
from capsight.errors import CapsightError
from capsight.inference.choosing import Candidate, Judge
from capsight.inference.decoding import SteppedDecoding, Stepper
from capsight.inference.grounding import GroundingSettings, Index, Sight, Space, Things
from capsight.inference.rules import SearchOptions
from capsight.inference.search import Decoding, search
from capsight.inference.vectors import Floats, dots, unit
from capsight.inference.vocabulary import Vocabulary
from capsight.runtime.model_folder import KEYWORDS, WEIGHTS, ModelFolder

MOST_KEYWORDS, KEYWORD_DOUBT = 8, 0.03
WordEmbedder = Callable[[Sequence[str]], Floats]
_PARTS = {"space": Space, "index": Index, "things": Things}


class GroundedConfig(CaptionerConfig):
    grounding: GroundingSettings


@dataclass(frozen=True)
class Knowledge:
    """All that a grounded model holds beside its decoder."""

    space: Space
    index: Index
    things: Things
    keywords: list[str]

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {
            f"{name}.{field.name}": getattr(getattr(self, name), field.name)
            for name, shape in _PARTS.items()
            for field in fields(shape)
        }

    def companions(self) -> dict[str, str]:
        return {KEYWORDS: "\n".join(self.keywords) + "\n"}

    @classmethod
    def take(cls, arrays: dict[str, NDArray[Any]], folder: ModelFolder) -> Self:
        """Removes its own from the folder's arrays."""
        try:
            parts: dict[str, Any] = {
                name: shape(*(arrays.pop(f"{name}.{field.name}") for field in fields(shape)))
                for name, shape in _PARTS.items()
            }
        except KeyError as error:
            raise CapsightError(f"{folder.path / WEIGHTS} lacks {error}. Copy it again.") from error
        return cls(**parts, keywords=folder.companion(KEYWORDS).splitlines())


@dataclass(frozen=True)
class GroundedWriter:
    config: GroundedConfig
    stepper: Stepper
    vocabulary: Vocabulary
    knowledge: Knowledge
    embed_words: WordEmbedder

    def see(self, features: NDArray[np.float16]) -> Sight:
        photos = self.knowledge.space.photos(features[:, 0])
        return self.knowledge.index.see(photos, self.config.grounding)

    def decoding(self, features: NDArray[np.float16]) -> Decoding:
        return SteppedDecoding(self.stepper, self.see(features).gist)

    def candidates(
        self, features: NDArray[np.float16], options: SearchOptions
    ) -> tuple[Judge, list[list[Candidate]]]:
        """Each photo's, the best first."""
        sight, known = self.see(features), self.knowledge
        judge = Judge(sight, known.index, known.things, self.config.grounding)
        decoding = judge.steer(SteppedDecoding(self.stepper, sight.gist))
        return judge, [
            sorted(
                judge.candidates(photo, found, self.vocabulary),
                key=lambda candidate: -judge.merit(candidate, options.length_penalty),
            )
            for photo, found in enumerate(search(decoding, len(features), self.vocabulary, options))
        ]

    def describe(self, features: NDArray[np.float16], options: SearchOptions) -> list[Description]:
        judge, found = self.candidates(features, options)
        return [
            Description.of(
                [candidate.hypothesis for candidate in ranked],
                judge.confidence(photo, ranked[0]),
                self.vocabulary,
                options,
            )
            for photo, ranked in enumerate(found)
        ]

    def tagger(self, words: Sequence[str] | None) -> Tagger:
        known, threshold = self.knowledge, self.config.grounding.keyword_threshold
        names = words or known.keywords
        own = known.space.words(self.embed_words(words)) if words else known.index.keywords
        vectors = unit(own)
        things = [known.things.named_by(self.vocabulary.encode(name))[-1:].sum() for name in names]

        def tag(features: NDArray[np.float16]) -> list[list[str]]:
            sight = self.see(features)
            # A cat is much like a tiger, but few of the scenes near it name one.
            doubts = KEYWORD_DOUBT * sight.votes[:, things].clip(max=0) * np.sign(things)
            return [
                [names[k] for k in np.argsort(-scores)[:MOST_KEYWORDS] if scores[k] > threshold]
                for scores in dots(unit(sight.photo + sight.gist), vectors) + doubts
            ]

        return tag
