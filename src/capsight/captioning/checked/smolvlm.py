"""SmolVLM as int8 graphs in ONNX Runtime. `TransformersWriter` is its plain twin.

Shapes: D the language model's width.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from capsight.captioning.checked.language_model import Chooser, Context, LanguageModel
from capsight.captioning.checked.writer import TEMPERATURE, Draft, Request
from capsight.runtime.graph_cache import cached_graph
from capsight.runtime.hub import WEIGHTS, fetch_repository
from capsight.runtime.tensor_rows import TensorRows

TOKENIZER, EMBEDDINGS = "tokenizer.json", "model.text_model.embed_tokens.weight"
SIZE, FAST_SIZE = 512, 384  # At which the writer sees an image.
BEFORE_IMAGE = "<|im_start|>User:<fake_token_around_image><global-img>"
AFTER_IMAGE, END, BEFORE_ANSWER = "<fake_token_around_image>", "<end_of_utterance>", "\nAssistant:"


class SmolVlm:
    translates = False

    def __init__(self, name: str, fast: bool = False) -> None:
        folder, self._size = (
            fetch_repository(name, [TOKENIZER, WEIGHTS]),
            FAST_SIZE if fast else SIZE,
        )
        weights = folder / WEIGHTS

        def write_tower(file: Path) -> None:
            from capsight.captioning.checked.graphs import save_encoder

            save_encoder(weights, self._size, file)

        self._encoder = cached_graph(f"the {self._size}-pixel tower of {name}", write_tower)
        self._model = model = int8_language_model(name)
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self._opening = model.read(model.empty, model.embed(self._encode(BEFORE_IMAGE)))
        self._after_image, self._end = self._encode(AFTER_IMAGE + END)
        self._tokenizer.encode_special_tokens = True  # From here on, a user's text stays text.

    def see(self, image: Image.Image) -> Context:
        pixels = np.asarray(image.resize((self._size, self._size), Image.Resampling.LANCZOS))
        [regions] = self._encoder(pixels[None])  # [64, D]
        return self._model.read(self._opening, regions)

    def write(self, requests: Sequence[Request], sentences: int, most_tokens: int) -> list[Draft]:
        def is_done(tokens: list[int]) -> bool:
            ends = (self._tokenizer.decode([token]).rstrip('"').endswith(".") for token in tokens)
            return tokens[-1] == self._end or sum(ends) >= sentences

        contexts = list(map(self._asked, requests))
        choosers = [_chooser(request.seed) for request in requests]
        written = self._model.generate(contexts, choosers, most_tokens, is_done)
        return [self._draft(text.tokens, text.probabilities) for text in written]

    def score(self, image: Image.Image, prompt: str, answer: str) -> Draft:
        tokens = self._encode(f" {answer}")
        [chances] = self._model.score(self._asked(Request(self.see(image), prompt)), [tokens])
        return self._draft(tokens, chances.tolist())

    def _asked(self, request: Request) -> Context:
        answer = f"{BEFORE_ANSWER} {request.lead}".rstrip(" ")
        tokens = self._after_image, *self._encode(request.prompt), self._end, *self._encode(answer)
        return self._model.read(request.image, self._model.embed(tokens))

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def _draft(self, tokens: Sequence[int], probabilities: Sequence[float]) -> Draft:
        stream = DecodeStream(skip_special_tokens=True)  # A letter can take several tokens.
        pieces = (stream.step(self._tokenizer, token) or "" for token in tokens)
        return list(zip(pieces, probabilities, strict=True))


def int8_language_model(name: str) -> LanguageModel:
    weights = fetch_repository(name, [WEIGHTS]) / WEIGHTS

    def write(file: Path) -> None:
        from capsight.captioning.checked.graphs import save_language_model

        save_language_model(weights, file)

    graph = cached_graph(f"the language model of {name}", write)
    return LanguageModel(graph, TensorRows(weights, EMBEDDINGS))


def _chooser(seed: int) -> Chooser:
    if not seed:
        return np.argmax
    random = np.random.default_rng(seed)
    return lambda scores: np.argmax(scores / TEMPERATURE + random.gumbel(size=len(scores)))
