"""Holds any model's finished caption against the image, with the checks that need no writer.

Without a writer's probabilities nothing speaks for or against a colour, a count or a verb, so
only things are judged. The lexicon has no people.
"""

import re
from collections.abc import Iterator, Sequence

from capsight.captioning.checked import word_lists as lists
from capsight.captioning.checked.lexicon import Lexicon
from capsight.captioning.checked.observer import Observation
from capsight.captioning.checked.phrases import Word, parse, render, split_sentences, split_words
from capsight.captioning.checked.screening import Screen
from capsight.captioning.checked.settings import Thresholds
from capsight.captioning.checked.subject import is_contradicted

MOST_WORDS = 60  # Of a caption. Each doubtful thing costs two passes of the text tower.
SURVEYED, ENGLISH_SHARE = 2000, 0.7  # Many short words of Italian or Dutch are English too.
_GRAMMAR = lists.DETERMINERS | lists.PREPOSITIONS | lists.PRONOUNS | lists.AUXILIARIES
_GRAMMAR |= lists.CONNECTIVES
_NO_THINGS = _GRAMMAR | lists.RELATIONAL | lists.OF_TEXT | lists.OF_THE_PICTURE


def doubted_words(caption: str, seen: Observation, thresholds: Thresholds) -> list[str]:
    """In lower case: the things that SigLIP does not see, and that worsen the caption's fit."""
    words = split_words([(caption.lower(), 1)])[:MOST_WORDS]
    found = (_doubted(sentence, seen, thresholds) for sentence in split_sentences(words))
    return list(dict.fromkeys(word for sentence in found for word in sentence))


def are_english(captions: Sequence[str], lexicon: Lexicon) -> bool:
    sample = " ".join(captions[:: 1 + len(captions) // SURVEYED])
    words, listed = re.findall(r"[^\W\d_]+", sample.lower()), lexicon.tables.classes
    known = sum(
        word in _GRAMMAR or word in listed or lexicon.singular(word) != word for word in words
    )
    return known >= ENGLISH_SHARE * len(words)


def _doubted(sentence: list[Word], seen: Observation, thresholds: Thresholds) -> Iterator[str]:
    evidence, screen = seen.evidence, Screen(seen.evidence, thresholds)
    phrases = parse(sentence, evidence.lexicon)
    for place, phrase in enumerate(phrases):
        if not (noun := phrase.noun) or not noun.text[0].isalpha() or screen.is_person(noun):
            continue
        if evidence.lexicon.singular(noun.text) in _NO_THINGS:
            continue
        if evidence.rank(noun.text) is None or is_contradicted(noun.text, evidence, thresholds):
            before, after = render(phrases[:place]) or "a photo", render(phrases[: place + 1])
            if seen.fit(after) - seen.fit(before) < thresholds.doubted_gain:
                yield noun.text
