"""SigLIP 2's two towers in int8, without torch.

Shapes: N images or texts, D the width of the space that they share.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from capsight.runtime.graph_cache import cached_graph
from capsight.runtime.hub import fetch_repository
from capsight.runtime.tensor_rows import TensorRows
from capsight.runtime.tower_download import fetch_tensors
from capsight.vision.embeddings import Floats, unit
from capsight.vision.siglip_config import IMAGE_PREFIX, TEXT_PREFIX, read_towers

SIGLIP_2, SIGLIP_2_LARGE = "google/siglip2-base-patch16-224", "google/siglip2-large-patch16-256"
TOKENIZER, TEXT_LENGTH = "tokenizer.json", 64


class ImageEncoder:
    def __init__(self, name: str = SIGLIP_2) -> None:
        def write(file: Path) -> None:
            from capsight.vision.siglip_graph import image_tower

            image_tower(fetch_tensors(name, IMAGE_PREFIX), sizes).save(file)

        sizes = read_towers(name).vision_config
        self._size = sizes.image_size
        self._graph = cached_graph(f"the image tower of {name}", write)

    def __call__(self, image: Image.Image) -> Floats:
        """[D], of length 1."""
        small = image.resize((self._size, self._size), Image.Resampling.BILINEAR)
        return unit(self._graph(np.asarray(small)[None])[0][0])


class TextEncoder:
    def __init__(self, name: str = SIGLIP_2) -> None:
        def write(file: Path) -> None:
            from capsight.vision.siglip_graph import text_tower

            text_tower(weights, read_towers(name).text_config).save(file)

        self._tokenizer = Tokenizer.from_file(str(fetch_repository(name, [TOKENIZER]) / TOKENIZER))
        self._tokenizer.enable_truncation(TEXT_LENGTH)
        self._tokenizer.enable_padding(length=TEXT_LENGTH)
        self._tokenizer.encode_special_tokens = True  # A user's text stays text.
        weights = fetch_tensors(name, TEXT_PREFIX)
        self._table = TensorRows(weights, f"{TEXT_PREFIX}embeddings.token_embedding.weight")
        self._graph = cached_graph(f"the text tower of {name}", write)

    def __call__(self, texts: Sequence[str]) -> Floats:
        """[N, D], each of length 1. What passes SigLIP's 64 tokens is cut off."""
        tokens = (self._tokenizer.encode(text.lower()).ids for text in texts)
        return unit(np.concatenate([self._graph(self._table[ids])[0] for ids in tokens]))
