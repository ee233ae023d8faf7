"""Cuts an English caption into phrases, each of which makes a claim that can be checked or dropped.

"A black dog | is lying | on a red couch." A phrase is some linking words, such as a verb or a
preposition, and then perhaps a noun with its determiner and modifiers. Captions are plain enough
for word lists to do this; what they cannot place is later cut off.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from capsight.captioning.checked.lexicon import Lexicon
from capsight.captioning.checked.word_lists import (
    AUXILIARIES,
    COLOURS,
    CONNECTIVES,
    DETERMINERS,
    NUMBERS,
    PREPOSITIONS,
    PRONOUNS,
    word_set,
)

_DOERS = word_set("man woman person people men women boy girl")  # A verb follows, and no noun.
_ALWAYS_VERBS = word_set("wearing holding")
_FINITE = word_set("sits rests lies")
_AFTER_NOUNS = word_set("ready full open outdoors indoors")  # As in "a player ready to throw".
_PLACES = word_set("front top")  # "in front of" is one preposition.
_NOUNS_IN_ING = word_set("building painting drawing ceiling railing clothing frosting icing")
_UNCOUNTED = (
    "fur baggage luggage silverware china clothing armor furniture food meat seafood bread hair "
    "grass dirt sand snow water makeup jewelry fabric pasta cream foam linen equipment machinery "
    "coral cattle poultry broccoli spinach lettuce corn rice chalk cellophane dinner lunch "
    "breakfast people men women children feet [a-z]*[^sui'\\W]s"
).replace(" ", "|")
_WORD = re.compile(r"\"[^\"]*\"?|“[^”]*”?|[^\W_]+(?:[-'’.][^\W_]+)*|[^\w\s]")


@dataclass(frozen=True)
class Word:
    text: str
    probability: float = 1.0  # The writer's, where it tells.

    @property
    def plain(self) -> str:
        return self.text.lower()


@dataclass
class Phrase:
    links: list[Word] = field(default_factory=list)
    determiners: list[Word] = field(default_factory=list)
    modifiers: list[Word] = field(default_factory=list)
    noun: Word | None = None  # A compound that the lexicon knows is one word.

    @property
    def words(self) -> list[Word]:
        return [*self.links, *self.determiners, *self.modifiers, *filter(None, [self.noun])]


def split_words(pieces: Sequence[tuple[str, float]]) -> list[Word]:
    """From a writer's tokens and their probabilities. A quotation is one word."""
    text = "".join(piece for piece, _ in pieces)
    owners = [place for place, (piece, _) in enumerate(pieces) for _ in piece]
    return [
        Word(found[0], min(pieces[place][1] for place in owners[found.start() : found.end()]))
        for found in _WORD.finditer(text)
    ]


def split_sentences(words: Sequence[Word]) -> list[list[Word]]:
    """Without their stops."""
    sentences: list[list[Word]] = [[]]
    for word in words:
        sentences[-1] += [] if word.text in ".!?" else [word]
        if word.text.rstrip('"”')[-1:] in (".", "!", "?"):
            sentences.append([])
    return list(filter(None, sentences))


def parse(words: Sequence[Word], lexicon: Lexicon) -> list[Phrase]:
    phrases, words = [Phrase()], _with_compounds(words, lexicon)
    for place, word in enumerate(words):
        last, ahead = phrases[-1], [other.plain for other in words[place + 1 : place + 3]]
        begun = bool(last.determiners or last.modifiers)
        if _links(word.plain, last, ahead, lexicon):
            ends_verb = word.plain in PREPOSITIONS | CONNECTIVES and has_verb(last)
            if begun or (ends_verb and word.plain not in ("down", "up", "out")):
                phrases.append(Phrase())
            phrases[-1].links.append(word)
        elif word.plain in DETERMINERS | NUMBERS:
            if last.modifiers:
                phrases.append(Phrase())
            phrases[-1].determiners.append(word)
        else:
            last.modifiers.append(word)
    for phrase in phrases:
        if len(phrase.modifiers) > 1 and phrase.modifiers[-1].plain in _AFTER_NOUNS:
            phrase.modifiers.pop()
        if phrase.modifiers and not _is_adjective(phrase.modifiers[-1].plain, lexicon):
            phrase.noun = phrase.modifiers.pop()
    return [phrase for phrase in phrases if phrase.words]


def names_in(text: str, lexicon: Lexicon) -> list[str]:
    """Runs of words with a capital or a figure. A sentence's first word must be no common one."""
    names: list[str] = []
    for first, *rest in split_sentences(split_words([(text, 1)])):
        grammar = DETERMINERS | PREPOSITIONS | PRONOUNS | AUXILIARIES | {"my", "our", "i"}
        is_common = first.plain in grammar or (rest and first.plain in lexicon.tables.classes)
        words = [word.text for word in ([] if is_common else [first]) + rest]
        runs = groupby(words, lambda word: word != "I" and (word[0].isupper() or word[0].isdigit()))
        names += (" ".join(run) for is_name, run in runs if is_name)
    return list(dict.fromkeys(names))


def has_verb(phrase: Phrase) -> bool:
    grammar = PREPOSITIONS | CONNECTIVES | AUXILIARIES | _PLACES
    return any(word.plain not in grammar for word in phrase.links)


def render(phrases: Sequence[Phrase]) -> str:
    """Mends the articles, since the words after them may have changed."""
    text = " ".join(word.text for phrase in phrases for word in _spoken(phrase))
    text = re.sub(r"\b([Aa])n? (?=(\w+))", lambda m: m[1] + article(m[2])[1:] + " ", text)
    return re.sub(r" (?=[,;:])", "", text)


def article(noun: str) -> str:
    return (
        "an"
        if re.match(r"(?!uni|eu|uk|us|ut|one|ewe)([aeiou]|hour|hon[eo][sr])", noun.lower())
        else "a"
    )


def _spoken(phrase: Phrase) -> list[Word]:
    noun = phrase.noun.plain.split()[-1] if phrase.noun else ""
    if [word.plain for word in phrase.determiners] in (["a"], ["an"]):
        if noun in ("ground", "floor", "sky") and not phrase.modifiers:
            return replace(phrase, determiners=[Word("the")]).words
        is_owned = any("'" in word.text for word in phrase.modifiers)  # "A person's feet".
        is_counted = is_owned or noun in ("lens", "canvas", "pyrenees")
        if re.fullmatch(_UNCOUNTED, noun) and not is_counted:
            return replace(phrase, determiners=[]).words
    return phrase.words


def _links(word: str, phrase: Phrase, ahead: list[str], lexicon: Lexicon) -> bool:
    """Whether the word links, as a verb or a preposition does, and so ends an open noun phrase."""
    before = phrase.modifiers[-1].plain if phrase.modifiers else ""
    after, classes = "".join(ahead[:1]), lexicon.tables.classes.get(word, "N")
    if word in (",", "and") and before and _is_adjective(before, lexicon):
        return after in DETERMINERS | PREPOSITIONS  # Not in "black and white".
    if word == "can":
        return after in ("be", "see")
    if word in PREPOSITIONS | CONNECTIVES | AUXILIARIES or (before and word in _FINITE):
        return True
    if word in DETERMINERS | NUMBERS | PRONOUNS | COLOURS | _NOUNS_IN_ING:
        return False
    if not before:
        if phrase.determiners or not phrase.links:
            return False
        if word in _PLACES or classes[0] == "R":
            return after == "of" or word not in _PLACES
        opens_clause = phrase.links[-1].plain in AUXILIARIES | CONNECTIVES | {"to"}
        opens_clause |= has_verb(phrase) and word.endswith("ing") and after in PREPOSITIONS
        inflected = word.endswith(("ing", "ed")) and "V" in classes
        return opens_clause and (inflected or classes[0] == "V")
    if _is_adjective(before, lexicon) or "V" not in classes:
        return classes == "R"
    if (
        word in _ALWAYS_VERBS
        or before in _DOERS
        or (before in lexicon.people and word.endswith("ing"))
    ):
        return True
    if word.endswith("ed") and after not in DETERMINERS | PREPOSITIONS and lexicon.covered(after):
        return False  # "A giant stuffed bear".
    if word.endswith(("ing", "ed")):
        return classes[0] != "N" or after in DETERMINERS or not lexicon.covered(word)
    # "A man rides a bike" and "Two men ride bikes", but "a bike ride".
    agrees = word.endswith("s") != (lexicon.singular(before) != before)
    is_subject = not phrase.links and phrase.determiners and phrase.determiners[0].plain == "a"
    return (
        agrees and bool(after) and (classes[0] == "V" or after in DETERMINERS or bool(is_subject))
    )


def _is_adjective(word: str, lexicon: Lexicon) -> bool:
    classes = lexicon.tables.classes.get(word, "N")
    is_thing = "N" in classes and word in lexicon.tables.nouns
    return word in COLOURS or "N" not in classes or (classes[0] == "A" and not is_thing)


def _with_compounds(words: Sequence[Word], lexicon: Lexicon) -> list[Word]:
    joined: list[Word] = []
    for word in words:
        pair = f"{joined[-1].text} {word.text}" if joined else ""
        if pair and joined[-1].plain not in COLOURS | PREPOSITIONS and lexicon.covered(pair):
            joined[-1] = Word(pair, min(joined[-1].probability, word.probability))
        else:
            joined.append(word)
    return joined
