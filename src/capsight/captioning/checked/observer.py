"""What two models other than the writer find in an image: SigLIP its content, and OCR its text."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from capsight.captioning.checked.lexicon import Evidence, Lexicon
from capsight.captioning.checked.quotation import Block, is_in_scene, main_text
from capsight.captioning.checked.settings import Thresholds
from capsight.vision.dual_encoder import ImageEncoder, TextEncoder
from capsight.vision.embeddings import Floats, dots, softmax
from capsight.vision.ocr import TextLine, TextReader

PHOTO = "photo"
# The longer side at which text is looked for. In a photo, only large text is worth quoting.
PHOTO_SIDE, GRAPHIC_SIDE, LEAST_SIDE = 320, 736, 256
MOST_LINES = 40


@dataclass(frozen=True)
class Observation:
    embedding: Floats  # [D]
    evidence: Evidence
    kinds: dict[str, float]  # Those that it surely is, with their chances, the narrowest first.
    lines: list[TextLine]
    main_text: list[Block]
    fit: Callable[[str], float]  # 100 times a text's cosine with the image.

    @property
    def kind(self) -> str:
        return next(iter(self.kinds))


@dataclass(frozen=True)
class Observer:
    images: ImageEncoder
    texts: TextEncoder
    reader: TextReader
    lexicon: Lexicon
    thresholds: Thresholds

    def observe(self, image: Image.Image) -> Observation:
        embedding, limits = self.images(image)[None], self.thresholds
        logits = limits.scale * dots(embedding, self.lexicon.things)[0] + self.lexicon.priors
        evidence, kinds = Evidence(self.lexicon, logits), self._kinds(embedding)
        lines = self._read(image, PHOTO in kinds)
        large = [line for line in lines if PHOTO not in kinds or is_in_scene(line, image.height)]
        sure = limits.text_in_photo if PHOTO in kinds else limits.text
        main = main_text(large, image.height, sure, kind=next(iter(kinds)))
        # SigLIP reads too, and would take a computer marked "Dell" for a valley.
        evidence = evidence.favouring((block.text for block in main), -limits.read_penalty)
        fit = cache(lambda text: 100 * float(dots(embedding, self.texts([f"{text}."]))[0, 0]))
        return Observation(embedding[0], evidence, kinds, lines, main, fit)

    def _kinds(self, embedding: Floats) -> dict[str, float]:
        covered, limits = self.lexicon.tables.image_kinds, self.thresholds
        logits = limits.kind_scale * dots(embedding, self.lexicon.kinds)
        # A photo can show anything, so the lexicon's best fit speaks for it too.
        as_thing = dots(embedding, self.lexicon.things).max() - limits.photo_margin
        [shares] = softmax(np.append(logits, [[limits.kind_scale * as_thing]], axis=1))
        graphic = shares[covered["graphic"]].sum()
        if graphic < limits.graphic:
            return {PHOTO: float(1 - graphic)}
        narrowest_first = sorted(covered, key=lambda kind: len(covered[kind]))
        chances = {kind: float(shares[covered[kind]].sum()) for kind in narrowest_first}
        sure = (kind for kind in chances if chances[kind] >= limits.kind and kind != "graphic")
        return {kind: chances[kind] for kind in sure} | {"image": 1}

    def _read(self, image: Image.Image, is_photo: bool) -> list[TextLine]:
        side = PHOTO_SIDE if is_photo else np.clip(max(image.size), LEAST_SIDE, GRAPHIC_SIDE)
        boxes = self.reader.detect(image, side)
        highest = sorted(boxes, key=lambda box: box.y)[: MOST_LINES // 4]
        return self.reader.read(image, list(dict.fromkeys([*highest, *boxes]))[:MOST_LINES])
