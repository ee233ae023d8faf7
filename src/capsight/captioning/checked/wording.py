"""Puts checked claims and quoted text together as a caption of the length that was asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from capsight.captioning.checked.checking import Checker
from capsight.captioning.checked.claims import Claim, text_of_claims
from capsight.captioning.checked.observer import PHOTO, Observation
from capsight.captioning.checked.phrases import article
from capsight.captioning.checked.quotation import TITLED, quoted

ALT_LENGTH, LEAST_QUOTE = 125, 20  # Characters.
LENGTH_BESIDE_TEXT = 70  # What the description leaves of that, where there is text to quote.
DOUBTFUL = 0.85


@dataclass(frozen=True)
class Caption:
    text: str
    chances: dict[str, float]  # That each claim is true, by its words.
    nouns: tuple[str, ...] = ()

    @property
    def confidence(self) -> float:
        return math.prod(self.chances.values())

    @property
    def doubts(self) -> list[str]:
        doubted = (words for words, chance in self.chances.items() if chance < DOUBTFUL)
        return [words for words in doubted if words]


def kind_phrase(seen: Observation) -> str:
    return f"{article(seen.kind)} {seen.kind}"


def sentence(claims: Sequence[Claim], checker: Checker, length: int, most: int | None) -> Caption:
    """Leaves out its last claims until it has at most `most` words. It has no stop yet."""
    while True:
        text = text_of_claims(claims)
        fits = len(text) <= length and len(text.split()) <= (most or length)
        if fits or len(claims) == 1:
            break
        claims = claims[:-1]
    chances = {words: p for claim in claims for words, p in claim.chances.items()}
    nouns = tuple(noun.text for noun in checker.things(claims))
    return Caption(" ".join(text.split()[:most]), chances, nouns)


def with_text(caption: Caption, seen: Observation, length: int, most_words: int | None) -> Caption:
    """Adds the image's main text, as far as there is room."""
    link = " titled " if seen.kind.endswith(TITLED) else " with the text "
    link = f",{link}" if caption.nouns and len(caption.text.split()) > 3 else link
    for room in range(length - len(caption.text) - len(link) - 1, LEAST_QUOTE, -4):
        if not seen.main_text:
            break
        quotation, blocks = quoted(seen.main_text, room)
        text = caption.text + link + quotation
        if len(text.split()) <= (most_words or length):
            chances = {block.text: _chance_of_reading(block.confidence) for block in blocks}
            return Caption(text, caption.chances | chances, caption.nouns)
    return caption


def finished(caption: Caption, seen: Observation, keeps_case: bool) -> Caption:
    text = caption.text if keeps_case else caption.text[:1].upper() + caption.text[1:]
    text += "" if text.rstrip('"').endswith((".", "!", "?", "…")) else "."
    named = seen.kind != PHOTO and seen.kind in text
    kind = {seen.kind: max(seen.kinds[seen.kind], 0)} if named else {}
    return Caption(text, caption.chances | kind, caption.nouns)


def joined(sentences: Sequence[Caption]) -> Caption:
    chances = {words: p for part in sentences for words, p in part.chances.items()}
    nouns = tuple(noun for part in sentences for noun in part.nouns)
    return Caption(" ".join(part.text for part in sentences), chances, nouns)


def _chance_of_reading(confidence: float) -> float:
    """Even sure letters can be of a word that the edge cuts off, or of two lines run together."""
    return 0.96 * confidence
