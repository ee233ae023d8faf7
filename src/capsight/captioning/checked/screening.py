"""Takes out of a claim what no image could prove, or what the writer itself was unsure of.

Names, figures and quotations never pass: text comes from OCR alone. SigLIP says little of a colour
or a count, so those need the writer to have been sure.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from capsight.captioning.checked.claims import JOINERS, Claim
from capsight.captioning.checked.lexicon import Evidence, Lexicon
from capsight.captioning.checked.phrases import Phrase, Word, has_verb
from capsight.captioning.checked.settings import Thresholds
from capsight.captioning.checked.word_lists import (
    ALSO_PEOPLE,
    AUXILIARIES,
    COLOURS,
    INTRANSITIVE,
    NUMBERS,
    OF_PEOPLE,
    OF_TEXT,
    OF_THE_PICTURE,
    OPINIONS,
    PEOPLE,
    PLACE_LINKS,
    SAFE_ACTIONS,
    STILL,
)

MOST_MODIFIERS = 5  # Words. A longer list is one that the writer reels off.


@dataclass(frozen=True)
class Screen:
    evidence: Evidence
    thresholds: Thresholds
    given: Collection[str] = ()  # The user's own words, in lower case. They need no proof.

    @property
    def lexicon(self) -> Lexicon:
        return self.evidence.lexicon

    def __call__(self, claim: Claim) -> Claim | None:
        phrases = []
        for phrase in claim.phrases:
            if phrase.noun and phrase.noun.plain in JOINERS:
                break
            if any(map(self._is_unknowable, replace(phrase, modifiers=[]).words)):
                break
            phrases.append(self._phrase(phrase))
        # "A bottle of Stewart's" is still a bottle.
        return Claim(phrases) if phrases else None

    def without_doubtful_verb(self, claim: Claim, of_person: bool) -> Claim:
        """ "Sitting on a rock" becomes "on a rock"."""
        verb, *rest = claim.phrases
        if not (rest and has_verb(verb) and not verb.noun and rest[0].links):
            return claim
        words = [word for word in verb.links if word.plain not in JOINERS]
        is_still = words[0].plain in STILL and not (of_person and words[0].plain.startswith("s"))
        is_unsure = words[0].probability < self.thresholds.verb and rest[0].links[0].plain != "at"
        is_doubtful = is_still or is_unsure
        return Claim(rest) if is_doubtful and rest[0].links[0].plain in PLACE_LINKS else claim

    def without_doubtful_action(self, claim: Claim, is_seen: bool) -> Claim | None:
        """ "Wearing an umbrella" becomes "with an umbrella", if SigLIP sees one."""
        first, *rest = claim.phrases
        verbs = [word for word in first.links if word.plain not in AUXILIARIES]
        if not has_verb(first) or verbs[0].plain in JOINERS | INTRANSITIVE | STILL | SAFE_ACTIONS:
            return claim
        if verbs[0].probability >= self.thresholds.verb:
            return claim
        if not is_seen or len(verbs) < len(first.links):
            return None
        return Claim(claim.phrases if first.noun else rest).linked("with")

    def is_person(self, noun: Word) -> bool:
        head = self.lexicon.singular(noun.text)
        last = head.split()[-1]
        return last in PEOPLE | ALSO_PEOPLE or (
            head in self.lexicon.people and not self.lexicon.covered(head)
        )

    def _phrase(self, phrase: Phrase) -> Phrase:
        noun, of_person = phrase.noun, bool(phrase.noun and self.is_person(phrase.noun))
        if noun and of_person and noun.plain not in self.given:
            head = self.lexicon.singular(noun.text)
            if head.split()[-1] not in PEOPLE:
                noun = replace(noun, text="person" if head == noun.plain else "people")
        modifiers = [w for group in _groups(phrase) if self._holds(group, of_person) for w in group]
        modifiers = modifiers if len(modifiers) <= MOST_MODIFIERS else []
        return Phrase(phrase.links, list(map(self._counted, phrase.determiners)), modifiers, noun)

    def _holds(self, group: list[Word], of_person: bool) -> bool:
        words = [word for word in group if word.plain not in {*JOINERS, *self.given}]
        if any(self._is_unknowable(word) or word.plain in OPINIONS for word in words):
            return False
        if of_person:
            return all(word.plain in OF_PEOPLE for word in words)
        return all(map(self._is_likely, words))

    def _is_likely(self, modifier: Word) -> bool:
        """The "train" of "a train car" can have SigLIP's word for it."""
        limits, rank = self.thresholds, self.evidence.rank(modifier.text)
        if modifier.plain in COLOURS:
            return modifier.probability >= limits.colour
        is_seen = rank is not None and rank < limits.subject_rank
        is_owner = modifier.plain in ("person's", "someone's")
        return is_seen or is_owner or modifier.probability >= limits.modifier

    def _counted(self, word: Word) -> Word:
        """A small model can count to two."""
        if word.plain not in NUMBERS or word.plain in ("one", *self.given):
            return word
        if word.plain == "two" and word.probability >= self.thresholds.count:
            return word
        return replace(word, text="some" if word.plain == "two" else "several")

    def _is_unknowable(self, word: Word) -> bool:
        """A quotation, a figure, a name, or talk of text or of the picture itself."""
        if word.plain in self.given:
            return False
        is_name = word.text[0].isupper() and not self.lexicon.is_proper(word.text)
        is_word = re.fullmatch(r"[^\W\d_]+([-' ][^\W\d_]+)*|,", word.text)
        is_talk = {word.plain, self.lexicon.singular(word.text)} & (OF_TEXT | OF_THE_PICTURE)
        return is_name or not is_word or bool(is_talk)


def _groups(phrase: Phrase) -> list[list[Word]]:
    """The modifiers. Those of a list, such as "red, white and blue", stand or fall together."""
    is_list = any(word.plain == "and" for word in phrase.modifiers)
    groups: list[list[Word]] = []
    for word in (word for word in phrase.modifiers if is_list or word.text != ","):
        if not (groups and JOINERS & {word.plain, groups[-1][-1].plain}):
            groups.append([])
        groups[-1].append(word)
    return groups
