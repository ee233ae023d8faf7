"""The sentences that the verifier may choose among."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from capsight.captioning.checked.grammar import FUNCTION_WORDS, Words, article, cuts, sentences
from capsight.captioning.checked.observer import PHOTO, Observation
from capsight.captioning.checked.prompts import LIKELY, SURE, names_above
from capsight.captioning.checked.screening import Screen
from capsight.captioning.checked.smolvlm import Answers, Guide
from capsight.captioning.checked.text_blocks import share_said

BEAMS, CAREFUL_BEAMS = 4, 3
LONGEST_SENTENCE = 400  # Characters.
# A sign's text: its most blocks, the OCR's least confidence in one, and the most words before it.
FEW_BLOCKS, SURELY_READ, WORDS_BEFORE_TEXT = 4, 0.85, 7


@dataclass(frozen=True)
class Draft:
    words: tuple[str, ...]
    is_foreign: bool = False  # Whether a writer other than the tuned one wrote it.
    start: int = 0  # So many words are a prefix or earlier sentences, which are not judged.


def subject_names(seen: Observation) -> list[str]:
    """The narrowest that is likely, and the narrowest that is sure: "beagle", and "hound"."""
    found = (names_above(seen, least)[:1] for least in (LIKELY, SURE) if seen.kind == PHOTO)
    return list(dict.fromkeys(name for names in found for name in names))


def lead_of(prefix: str) -> str:
    """What a writer goes on from, such as "A photo of ohwx cup".

    It is nothing for "ohwx,", which is no part of the sentence, or for "a photo of", which awaits
    a whole description.
    """
    if not prefix[-1:].isalnum() or prefix.split()[-1].lower() in {*FUNCTION_WORDS, "showing"}:
        return ""
    return prefix[0].upper() + prefix[1:]


def first_drafts(answers: Answers, screen: Screen, beams: int = BEAMS) -> list[Draft]:
    """The writer's likeliest, and one that begins with each of SigLIP's names for the subject."""
    named = [[article(name).capitalize(), *name.split()] for name in subject_names(screen.seen)]
    leads = [([], beams), *((lead, 1) for lead in named)]
    written = zip(leads, answers.write(leads), strict=True)
    texts = (" ".join(lead) + text for (lead, _), texts in written for text in texts)
    drafts = screened(texts, screen)
    quoting = [text for draft in drafts[:1] for text in _with_text(draft.words, screen.seen)]
    return _distinct([*drafts, *screened(quoting, screen)])


def _with_text(words: Words, seen: Observation) -> Iterator[str]:
    """The writer quotes one heading at most, and a banner's or a sign's point is all its text."""
    if not 0 < len(seen.blocks) <= FEW_BLOCKS:
        return
    ends, largest = cuts(words), sorted(seen.blocks, key=lambda block: -block.size)
    quoted = [end for end, word in enumerate(words, 1) if word.rstrip(",").endswith('"')]
    early = [end for end in ends if end <= WORDS_BEFORE_TEXT] or ends[:1]
    if (end := quoted[0] if quoted else max(early, default=0)) not in ends:
        return
    said = " ".join(words[:end]).rstrip(",")
    sure = (block.text for block in largest if block.confidence > SURELY_READ)
    if new := [f'"{text}"' for text in sure if share_said(text, said) < 0.5][:2]:
        yield f"{said} {'and' if quoted else 'with the text'} {' and '.join(new)}"


def careful_drafts(answers: Answers, screen: Screen, guide: Guide, lead: Words = ()) -> list[Draft]:
    """The likeliest drafts mostly share one guess, and these go round what the critic doubts."""
    [texts] = answers.write([(lead, CAREFUL_BEAMS)], guide)
    return screened(texts, screen, lead)


def later_drafts(
    answers: Answers, screen: Screen, lead: Words, beams: int = BEAMS, may_end: bool = False
) -> list[Draft]:
    """They go on from a prefix, or from whole sentences."""
    [texts] = answers.write([(lead, beams)])
    has_ended = may_end and "" in texts  # Past its last thought, the writer repeats itself.
    return [] if has_ended else screened(texts, screen, lead)


def screened(
    texts: Iterable[str], screen: Screen, lead: Words = (), is_foreign: bool = False
) -> list[Draft]:
    """Of each text, the first sentence."""
    texts = (text if lead else tidied(text) for text in texts)
    firsts = (words for text in texts for words in sentences(text[:LONGEST_SENTENCE])[:1])
    return _distinct(Draft((*lead, *screen(words)), is_foreign, len(lead)) for words in firsts)


def tidied(text: str) -> str:
    """With the capitals and commas that the verifier is used to."""
    text = re.sub(r"(?<=\w) +(?=,|'s\b)", "", text.lower() if text.isupper() else text).strip()
    return text[:1].upper() + text[1:]


def _distinct(drafts: Iterable[Draft]) -> list[Draft]:
    return [draft for draft in dict.fromkeys(drafts) if len(draft.words) > draft.start]
