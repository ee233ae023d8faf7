"""A writer other than the built-in one, and what it is asked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from PIL.Image import Image

from capsight.captioning.checked.drafting import lead_of
from capsight.captioning.checked.prompts import OF_STYLES
from capsight.captioning.pipeline import CaptionOptions
from capsight.errors import PhotoError

TEMPERATURE = 0.7  # Of the drafts after the first.
MOST_TOKENS, AT_ONCE = {"alt": 80, "detailed": 320, "tags": 120}, 8  # Of an answer; requests.
TRANSLATE = (
    "Translate this caption into the language {}. Leave quoted text as it is. "
    "Answer with the translation alone.\n\n{}"
)


@dataclass(frozen=True)
class Request:
    image: Any  # From `Writer.see`.
    prompt: str
    lead: str = ""  # The answer's first words, which the draft continues.
    seed: int = 0  # 0 takes the likeliest tokens, and any other samples.


class Writer(Protocol):
    @property
    def translates(self) -> bool:
        """Whether it may be asked for another language."""

    def see(self, image: Image) -> Any:
        """Whatever the requests about one image can share."""

    def write(self, requests: Sequence[Request], most_tokens: int) -> Sequence[str | PhotoError]:
        """What follows each lead. `most_tokens` is enough for an answer, if nothing precedes it."""

    def word_scores(self, image: Image, prompt: str, words: Sequence[str]) -> list[float]:
        """The log probability of each, as the answer."""


def foreign_prompt(options: CaptionOptions) -> str:
    prompt = options.prompt or OF_STYLES[options.style]
    return f"{options.context.rstrip('.')}. {prompt}" if options.context else prompt


def foreign_answers(
    writer: Writer | None, images: Sequence[Image], options: CaptionOptions
) -> list[list[str | PhotoError]]:
    """For each image, one for each seed."""
    if not writer:
        return [[] for _ in images]
    shown, prompt = list(map(writer.see, images)), foreign_prompt(options)
    lead = "" if options.style == "tags" else lead_of(options.prefix)
    seeds = range(max(options.beams or 1, 2 * options.count - 1))
    requests = [Request(image, prompt, lead, seed) for seed in seeds for image in shown]
    batches = (requests[start : start + AT_ONCE] for start in range(0, len(requests), AT_ONCE))
    answers = [
        text for batch in batches for text in writer.write(batch, MOST_TOKENS[options.style])
    ]
    return [answers[place :: len(images)] for place in range(len(images))]


def translated(
    writer: Writer, image: Image, texts: list[str], options: CaptionOptions
) -> list[str]:
    shown, translations = writer.see(image), []
    requests = [Request(shown, TRANSLATE.format(options.language, text)) for text in texts]
    for answer in writer.write(requests, 3 * MOST_TOKENS["detailed"]):
        if isinstance(answer, PhotoError):
            raise answer
        translations.append(" ".join(answer.split()))
    return translations


def answer_in(text: str) -> str:
    """Without what a chat model puts around it: its thoughts, a preamble, Markdown, quotes."""
    text = re.sub(r"\*\*|`|^ *(#+|[-*]) ", "", text.rpartition("</think>")[2], flags=re.M).strip()
    text = re.sub(r"(?i)^([^\n:]{0,80}:[ \t]*\n|(alt[ -]text|caption|tags):)", "", text).strip()
    return text[1:-1] if re.fullmatch(r'["“][^"“”]*["”]', text) else text
