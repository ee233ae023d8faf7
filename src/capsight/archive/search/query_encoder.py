"""A query's words as an embedding among the images'.

SigLIP 2 understands Chinese poorly. So a Chinese query is also read by a multilingual sentence
encoder, whose embedding a linear map turns into SigLIP's of the same words in English.
"""

import logging
import re
from collections.abc import Callable
from functools import cached_property
from threading import Lock

from safetensors.numpy import load_file

from capsight.errors import DownloadError
from capsight.runtime.model_folder import BUILT_IN
from capsight.vision.dual_encoder import TextEncoder
from capsight.vision.embeddings import Floats, unit

log = logging.getLogger(__name__)

MAP = BUILT_IN / "search/sentence_map.safetensors"
MAPPED_SHARE = 0.3
_HAN, _KANA = re.compile("[\u3400-\u9fff]"), re.compile("[\u3040-\u30ff]")


class QueryEncoder:
    def __init__(self) -> None:
        self._tower, self._loading = TextEncoder(), Lock()

    def __call__(self, query: str) -> Floats:
        """[D], of length 1."""
        # Stops and commas would cost two points of recall. The prompt steadies single words.
        bare = " ".join(re.sub(r"(?<!\d)[.,]|[.,](?!\d)|[。，]", " ", query).split())
        own = unit(self._tower([bare, f"this is a photo of {bare}."]).sum(0))
        with self._loading:
            mapped = self._mapped if _HAN.search(query) and not _KANA.search(query) else None
        return unit((1 - MAPPED_SHARE) * own + MAPPED_SHARE * mapped(query)) if mapped else own

    @cached_property
    def _mapped(self) -> Callable[[str], Floats] | None:
        from capsight.vision.sentence_encoder import SentenceEncoder

        try:
            encode, layer = SentenceEncoder(), load_file(MAP)
        except DownloadError as error:
            log.warning("%s\nWithout it, Chinese queries find less.", error)
            return None
        return lambda text: unit(encode(text) @ layer["weight"] + layer["bias"])
