"""A vision-language model that labels photos, so that a small captioner can learn from it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from capsight.captioning.checked.transformers_writer import TransformersWriter
from capsight.captioning.checked.writer import Request, text_of
from capsight.captioning.vocabulary import STOPS
from capsight.errors import PhotoError
from capsight.io.images import open_photo
from capsight.io.streaming import in_batches

BATCH, LARGEST_SIDE = 8, 512


class Teacher:
    def __init__(self, name: str, prompt: str, max_tokens: int) -> None:
        self._writer, self._prompt, self._max_tokens = TransformersWriter(name), prompt, max_tokens

    def label(self, photos: Iterable[Path]) -> Iterator[tuple[Path, str | PhotoError]]:
        return in_batches(photos, _read, self._captions, BATCH)

    def _captions(self, images: Sequence[Image.Image]) -> list[str]:
        requests = [Request(self._writer.see(image), self._prompt) for image in images]
        drafts = self._writer.write(requests, self._max_tokens, self._max_tokens)
        return [whole_sentences(text_of(draft)) for draft in drafts]


def whole_sentences(text: str) -> str:
    """Drops a last sentence that the token limit cut short, unless it is the only one."""
    text = " ".join(text.split())
    end = max((text + " ").rfind(stop + " ") for stop in STOPS)
    return text[: end + 1] or text


def _read(photo: Path) -> Image.Image:
    image = open_photo(photo, at_least=LARGEST_SIDE)
    image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return image
