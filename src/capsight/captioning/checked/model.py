"""A `checked` model folder, and the captioner that is put together from it."""

from dataclasses import dataclass
from typing import Self

from capsight.captioning.checked.captioner import CheckedCaptioner
from capsight.captioning.checked.lexicon import LEXICON, Lexicon, Tables
from capsight.captioning.checked.observer import Observer
from capsight.captioning.checked.settings import CheckedConfig, Thresholds
from capsight.captioning.checked.writer import Writer
from capsight.runtime.model_folder import ModelFolder
from capsight.runtime.sessions import thread_count
from capsight.vision.dual_encoder import ImageEncoder, TextEncoder
from capsight.vision.ocr import TextReader


@dataclass(frozen=True)
class CheckedModel:
    config: CheckedConfig
    lexicon: Lexicon

    @classmethod
    def load(cls, folder: ModelFolder) -> Self:
        tables = Tables.model_validate_json(folder.companion(LEXICON))
        return cls(folder.config(CheckedConfig), Lexicon(tables, folder.weights()))

    def captioner(self, writer: Writer, fast: bool = False) -> CheckedCaptioner:
        return CheckedCaptioner(self.observer(fast), writer)

    def observer(self, fast: bool) -> Observer:
        towers = ImageEncoder(self.config.backbone), TextEncoder(self.config.backbone)
        reader = TextReader(thread_count())
        large = None if fast else ImageEncoder(self.config.large_backbone)
        return Observer(*towers, reader, self.lexicon, Thresholds(), large)
