"""What no caption may say, however sure its writer is.

These are promises to the user and no guesses at the truth, so they are rules: a quotation is what
OCR read, a name or a figure is written in the image or was given, and no word judges a person.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from capsight.captioning.checked.grammar import (
    FUNCTION_WORDS,
    LINKS,
    PRONOUNS,
    Words,
    article,
    cuts,
    plain,
    quoted,
    with_right_articles,
)
from capsight.captioning.checked.observer import Observation
from capsight.captioning.checked.text_blocks import as_read

# All that a person may be called, and all that may stand before that.
PEOPLE = frozenset(
    "person people man woman child kid boy girl toddler adult couple crowd audience player skier "
    "surfer skater skateboarder snowboarder cyclist motorcyclist rider driver swimmer runner hiker "
    "climber diver golfer goalkeeper umpire athlete dancer singer musician performer presenter "
    "teacher student worker farmer chef soldier firefighter officer astronaut passenger shopper "
    "spectator onlooker protester bride catcher photographer artist vendor "
    "lady guy baby teenager boarder bicyclist tourist lifeguard batter pitcher groom".split()
)
OF_PEOPLE = frozenset(
    "young little small smiling bearded seated cartoon distant other few more large one two three "
    "four five six seven eight nine ten multiple adult teenage tennis baseball soccer football "
    "basketball hockey police construction".split()
)
# The lexicon knows these as people alone.
ALSO_THINGS = frozenset(
    "browser editor viewer picker compiler manager placeholder avatar user client proxy developer "
    "contributor conveyor tester mascot pedestrian".split()
)
_QUOTATION = re.compile(r'(?:\b([Tt]he|[Aa]n?) )?"([^"]*)("|$)( \w+)?')


@dataclass(frozen=True)
class Screen:
    seen: Observation
    given: Collection[str] = ()  # The user's own words, in lower case. They need no proof.

    def __call__(self, sentence: Words) -> list[str]:
        """As much of it as may be said, which can be nothing."""
        words = _QUOTATION.sub(self._mended, " ".join(sentence)).split()
        words = self._without_judgements(words)
        passes = quoted(words)
        for first, end in self.seen.lexicon.nouns_in(words):  # An "emperor penguin" is no person.
            if end - first > 1 and " ".join(words[first:end])[1:].islower():
                passes[first:end] = [True] * (end - first)
        barred = (p for p in range(len(words)) if not (passes[p] or self._is_known(words, p)))
        if (end := next(barred, len(words))) < len(words):
            # 'A sign | reading ?' loses its link too.
            end = max((cut for cut in cuts(words) if cut < end), default=0)
        return words[:end]

    def allows_tag(self, tag: str) -> bool:
        """A tag is in lower case, so a name is told by being no word."""
        words, lexicon = tag.split(), self.seen.lexicon
        parts = re.findall(r"[^\W\d_]+", tag)
        is_known = all(
            p in FUNCTION_WORDS or lexicon.is_word(p) or self._is_written(p) for p in parts
        )
        return (is_known or bool(lexicon.covered(tag))) and self(["a", *words])[1:] == words

    def _is_written(self, word: str) -> bool:
        return any(word in map(plain, line.text.split()) for line in self.seen.lines)

    def _mended(self, found: re.Match[str]) -> str:
        determiner, quotation, closing, following = found.groups("")
        if closing and (read := as_read(quotation, self.seen.blocks)):
            return f'{determiner} "{read}"{following}'.lstrip()
        if determiner and self.seen.lexicon.is_mostly_noun(following.strip()):
            one = article(following.strip())  # 'The "Acme" logo' is still a logo.
            return (one.capitalize() if determiner.istitle() else one) + following
        return "?"

    def _is_known(self, words: Words, place: int) -> bool:
        lexicon, bare = self.seen.lexicon, plain(word := words[place])
        if not bare or bare in self.given:
            return bool(bare)
        if self._labels_a_person(words, place):
            return False
        if word.islower() and re.fullmatch(r"[^\W\d_]+(['’-][^\W\d_]*)*[,;]?", word):
            return True
        is_common = place == 0 and (bare in FUNCTION_WORDS | PRONOUNS or lexicon.is_word(bare))
        return is_common or lexicon.is_proper(word.rstrip(",;")) or self._is_written(bare)

    def _labels_a_person(self, words: Words, place: int) -> bool:
        lexicon = self.seen.lexicon
        noun, following = lexicon.singular(plain(words[place])), "".join(words[place + 1 :][:1])
        if noun not in lexicon.people or noun in PEOPLE | ALSO_THINGS or lexicon.covered(noun):
            return False
        # "White" and "criminal" are also adjectives, though not in "beside a criminal".
        is_alone = plain(words[place - 1]) in ("a", "an") and following in {"", *LINKS} - {"and"}
        return is_alone or lexicon.tables.classes.get(noun, "N") == "N"

    def _without_judgements(self, words: Words) -> list[str]:
        kept: list[str] = []
        for word, is_quoted in zip(words, quoted(words), strict=True):
            if not is_quoted and self.seen.lexicon.singular(plain(word)) in PEOPLE:
                kept = self._without_modifiers(kept)
            kept.append(word)
        if kept == list(words):
            return kept
        text = with_right_articles(" ".join(kept))
        return (text[0].upper() + text[1:] if words[0][0].isupper() else text).split()

    def _without_modifiers(self, words: list[str]) -> list[str]:
        """Of the person whose noun comes next."""
        start = len(words)
        while start and self.seen.lexicon.is_adjective(plain(words[start - 1])):
            if plain(words[start - 1]) in FUNCTION_WORDS or words[start - 1].endswith("ing"):
                break
            start -= 1
        allowed = OF_PEOPLE.union(self.given)
        return [*words[:start], *(word for word in words[start:] if plain(word) in allowed)]
