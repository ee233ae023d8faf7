"""A `text` model folder."""

from dataclasses import dataclass
from functools import partial
from typing import Self

from capsight.captioning.models.base import TorchModel, TorchStepper
from capsight.captioning.models.network import Network
from capsight.captioning.retrieval import Datastore
from capsight.captioning.vocabulary import Subwords
from capsight.captioning.zero_shot import TextConfig, ZeroShotDecoder
from capsight.runtime.model_folder import VOCABULARY, ModelFolder
from capsight.vision.backbone import Backbone
from capsight.vision.patches import patch_backbone
from capsight.vision.texts import embed_words


@dataclass
class TextModel(TorchModel):
    config: TextConfig
    network: Network
    vocabulary: Subwords
    datastore: Datastore

    def decoder(self) -> ZeroShotDecoder:
        stepper, embed = TorchStepper(self.network), partial(embed_words, name=self.config.backbone)
        return ZeroShotDecoder(self.config, stepper, self.vocabulary, self.datastore, embed)

    def backbone(self, exact: bool = False) -> Backbone:
        return patch_backbone(self.config.backbone, 0, self.config.preprocessing, exact)

    @classmethod
    def untrained(cls, folder: ModelFolder) -> Self:
        config, tokens = folder.config(TextConfig), Subwords.from_json(folder.companion(VOCABULARY))
        return cls(
            config, Network(config.architecture, len(tokens)), tokens, Datastore.load(folder)
        )
