"""A `text` model folder."""

from dataclasses import dataclass
from typing import Literal, Self

from capsight.captions.stepping import TorchStepper
from capsight.captions.transformer.network import Architecture, Network
from capsight.devices import default_device
from capsight.inference.grounded import GroundedConfig, GroundedWriter, Knowledge
from capsight.inference.vocabulary import Subwords
from capsight.runtime.model_folder import VOCABULARY, ModelFolder
from capsight.vision.backbone import Backbone
from capsight.vision.patches import patch_backbone
from capsight.vision.texts import embed_words
from capsight.weights import as_arrays, restore


class TextConfig(GroundedConfig):
    kind: Literal["text"] = "text"
    architecture: Architecture
    backbone: str


@dataclass(frozen=True)
class TextModel:
    config: TextConfig
    network: Network
    vocabulary: Subwords
    knowledge: Knowledge

    def writer(self) -> GroundedWriter:
        stepper = TorchStepper(self.network)
        return GroundedWriter(self.config, stepper, self.vocabulary, self.knowledge, embed_words)

    def backbone(self, exact: bool = False) -> Backbone:
        return patch_backbone(self.config.backbone, 0, self.config.preprocessing, exact)

    def save(self, folder: ModelFolder) -> None:
        arrays = as_arrays(self.network.state_dict()) | self.knowledge.arrays()
        companions = {VOCABULARY: self.vocabulary.to_json(), **self.knowledge.companions()}
        folder.save(self.config, arrays, companions)

    @classmethod
    def load(cls, folder: ModelFolder) -> Self:
        config, arrays = folder.config(TextConfig), folder.weights()
        vocabulary = Subwords.from_json(folder.companion(VOCABULARY))
        knowledge = Knowledge.take(arrays, folder)
        network = Network(config.architecture, len(vocabulary))
        restore(network, folder, arrays)
        return cls(config, network.eval().to(default_device()), vocabulary, knowledge)
