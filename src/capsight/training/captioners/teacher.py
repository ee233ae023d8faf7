"""A vision-language model that labels photos, so that a small captioner can learn from it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from capsight.captioning.vocabulary import STOPS
from capsight.errors import CapsightError, PhotoError
from capsight.io.images import open_photo
from capsight.io.streaming import in_batches
from capsight.runtime.devices import compute_dtype, default_device
from capsight.runtime.hub import fetch_repository, known_pins

BATCH, LARGEST_SIDE = 8, 512
# What transformers reads of a pinned teacher.
FILES = (
    "chat_template.json config.json generation_config.json model.safetensors "
    "preprocessor_config.json processor_config.json tokenizer.json tokenizer_config.json"
).split()


class Teacher:
    def __init__(self, name: str, prompt: str, max_tokens: int) -> None:
        """`name` is a Hugging Face repository or a folder. None of its code runs."""
        transformers.logging.set_verbosity_error()
        device, self._max_tokens = default_device(), max_tokens
        source = fetch_repository(name, FILES) if name in known_pins() else name
        try:
            self._processor: Any = transformers.AutoProcessor.from_pretrained(
                source, trust_remote_code=False, padding_side="left"
            )
            model: Any = transformers.AutoModelForImageTextToText.from_pretrained(
                source, trust_remote_code=False, use_safetensors=True, dtype=compute_dtype(device)
            )
            content = [{"type": "image"}, {"type": "text", "text": prompt}]
            self._prompt = self._processor.apply_chat_template(
                [{"role": "user", "content": content}], add_generation_prompt=True
            )
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).strip().splitlines()[0]
            raise CapsightError(
                f"{name} cannot be loaded as a teacher: {cause} Give an image-to-text chat model, "
                "or offline the folder that holds a copy of it."
            ) from error
        self._model = model.to(device)
        # One tile, at the size that the model reads: tiles cost many times as much.
        images = self._processor.image_processor
        if hasattr(images, "do_image_splitting"):
            images.do_image_splitting, images.size = False, images.max_image_size

    def label(self, photos: Iterable[Path]) -> Iterator[tuple[Path, str | PhotoError]]:
        return in_batches(photos, _read, self._captions, BATCH)

    @torch.inference_mode()
    def _captions(self, images: Sequence[Image.Image]) -> list[str]:
        inputs = self._processor(
            text=[self._prompt] * len(images),
            images=[[image] for image in images],
            padding=True,
            return_tensors="pt",
        ).to(self._model.device, self._model.dtype)
        tokens = self._model.generate(**inputs, max_new_tokens=self._max_tokens, do_sample=False)
        answers = tokens[:, inputs["input_ids"].shape[1] :]
        texts = self._processor.batch_decode(answers, skip_special_tokens=True)
        return [whole_sentences(text) for text in texts]


def whole_sentences(text: str) -> str:
    """Drops a last sentence that the token limit cut short, unless it is the only one."""
    text = " ".join(text.split())
    end = max((text + " ").rfind(stop + " ") for stop in STOPS)
    return text[: end + 1] or text


def _read(photo: Path) -> Image.Image:
    image = open_photo(photo, at_least=LARGEST_SIDE)
    image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return image
