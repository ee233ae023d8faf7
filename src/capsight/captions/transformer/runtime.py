"""A transformer model folder, and how it writes captions."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from capsight.captions.transformer.indexing import embed_words
from capsight.captions.transformer.network import Architecture, CachedDecoding, Inputs, Network
from capsight.devices import default_device
from capsight.errors import CapsightError
from capsight.files.model_folder import KEYWORDS, VOCABULARY, WEIGHTS, ModelConfig, ModelFolder
from capsight.inference.captioner import Description, Tagger
from capsight.inference.choosing import Judge
from capsight.inference.grounding import Floats, GroundingSettings, Index, Sight, Space, unit
from capsight.inference.preprocessing import Preprocessing
from capsight.inference.rules import SearchOptions
from capsight.inference.search import Hypothesis, search
from capsight.inference.vocabulary import Subwords
from capsight.vision.backbone import Backbone
from capsight.vision.patches import patch_backbone
from capsight.weights import as_arrays, load_strictly

PATCH_GRID = 7
MOST_KEYWORDS = 8


class TransformerConfig(ModelConfig):
    kind: Literal["transformer"] = "transformer"
    architecture: Architecture
    backbone: str
    preprocessing: Preprocessing
    search: SearchOptions
    grounding: GroundingSettings


@dataclass(frozen=True)
class Transformer:
    config: TransformerConfig
    network: Network
    vocabulary: Subwords
    space: Space
    index: Index
    keywords: list[str]

    @property
    def options(self) -> SearchOptions:
        return self.config.search

    def see(self, features: NDArray[np.float16]) -> Sight:
        return self.index.see(self.space.photos(features[:, 0]), self.config.grounding)

    def inputs(self, gists: Floats) -> Inputs:
        return Inputs(torch.tensor(gists), torch.tensor(self.index.hints(gists)))

    @torch.inference_mode()
    def candidates(
        self, features: NDArray[np.float16], options: SearchOptions
    ) -> tuple[Judge, list[list[Hypothesis]]]:
        sight, device = self.see(features), self.network.decoder.word_bias.device
        judge = Judge(sight, self.index, self.vocabulary, self.config.grounding)
        inputs = Inputs(*(tensor.to(device) for tensor in self.inputs(sight.gist)))
        decoding = judge.steer(CachedDecoding(self.network, inputs))
        found = search(decoding, len(features), self.vocabulary, options)
        return judge, [judge.rank(i, one, options.length_penalty) for i, one in enumerate(found)]

    def describe(self, features: NDArray[np.float16], options: SearchOptions) -> list[Description]:
        judge, found = self.candidates(features, options)
        return [
            Description.of(ranked, judge.confidence(photo, ranked), self.vocabulary, options)
            for photo, ranked in enumerate(found)
        ]

    def tagger(self, words: Sequence[str] | None) -> Tagger:
        vectors = self.space.words(embed_words(words)) if words else unit(self.index.keywords)
        names, threshold = words or self.keywords, self.config.grounding.keyword_threshold

        def tag(features: NDArray[np.float16]) -> list[list[str]]:
            sight = self.see(features)
            scores = unit(sight.photo + sight.gist) @ vectors.T
            best = np.argsort(-scores, axis=1)[:, :MOST_KEYWORDS]
            return [
                [names[k] for k in row if scores[i, k] > threshold] for i, row in enumerate(best)
            ]

        return tag

    def save(self, folder: ModelFolder) -> None:
        arrays = as_arrays(self.network.state_dict())
        for name, part in (("space", self.space), ("index", self.index)):
            arrays |= {f"{name}.{field.name}": getattr(part, field.name) for field in fields(part)}
        companions = {
            VOCABULARY: self.vocabulary.to_json(),
            KEYWORDS: "\n".join(self.keywords) + "\n",
        }
        folder.save(self.config, arrays, companions)

    @classmethod
    def load(cls, folder: ModelFolder) -> "Transformer":
        config, arrays = folder.config(TransformerConfig), folder.weights()
        vocabulary = Subwords.from_json(folder.companion(VOCABULARY))
        try:
            space = Space(*(arrays.pop(f"space.{field.name}") for field in fields(Space)))
            index = Index(*(arrays.pop(f"index.{field.name}") for field in fields(Index)))
        except KeyError as error:
            raise CapsightError(f"{folder.path / WEIGHTS} lacks {error}. Copy it again.") from error
        network = Network(config.architecture, len(vocabulary))
        weights = {key: torch.from_numpy(value) for key, value in arrays.items()}
        load_strictly(network, weights, folder.path / WEIGHTS)
        keywords = folder.companion(KEYWORDS).splitlines()
        return cls(config, network.eval().to(default_device()), vocabulary, space, index, keywords)


def load(folder: ModelFolder) -> tuple[Backbone, Transformer]:
    model = Transformer.load(folder)
    return patch_backbone(model.config.backbone, PATCH_GRID, model.config.preprocessing), model
