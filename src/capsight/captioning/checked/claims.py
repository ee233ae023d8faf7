"""Makes a parsed sentence into a chain of claims, so that it can end after any of them.

"A dog is lying on a couch with a toy in its mouth, and it is happy" becomes
"a dog | on a couch | with a toy". What follows the first clause is left out, since a small
writer's errors grow as it goes on.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from capsight.captioning.checked.phrases import Phrase, Word, has_verb, render
from capsight.captioning.checked.word_lists import (
    AUXILIARIES,
    CLAUSE_OPENERS,
    COLOURS,
    HAVING,
    INTRANSITIVE,
    OWNERS,
    PLACE_LINKS,
    PREPOSITIONS,
    PRONOUNS,
    SURROUNDINGS,
)

JOINERS = frozenset({",", "and"})


@dataclass(frozen=True)
class Claim:
    """One thing with its link to what went before: "sitting on the side of a road"."""

    phrases: list[Phrase]
    chances: dict[str, float] = field(default_factory=dict)  # That its words are true.

    @property
    def words(self) -> list[Word]:
        return [word for phrase in self.phrases for word in phrase.words]

    @property
    def links(self) -> list[str]:
        return [word.plain for word in self.phrases[0].links]

    @property
    def nouns(self) -> list[Word]:
        return [phrase.noun for phrase in self.phrases if phrase.noun]

    @property
    def is_place(self) -> bool:
        return bool(PLACE_LINKS.intersection(self.links[:1]))

    @property
    def tells_place(self) -> bool:
        """Perhaps after a verb, as in "running on the beach"."""
        links = (phrase.links[0].plain for phrase in self.phrases[:2] if phrase.links)
        return bool(PLACE_LINKS.intersection(links))

    @property
    def is_item(self) -> bool:
        """Of a list, after its first."""
        return bool(self.links) and JOINERS.issuperset(self.links)

    def linked(self, link: str) -> "Claim":
        return Claim([replace(self.phrases[0], links=[Word(link)]), *self.phrases[1:]])

    @classmethod
    def given(cls, words: str) -> "Claim":
        return cls([Phrase(modifiers=[Word(words)])])


def text_of_claims(claims: Iterable[Claim]) -> str:
    """A list that was cut short gets its "and"."""
    phrases = [phrase for claim in claims for phrase in claim.phrases]
    joined = [p for p in phrases if p.links and p.links[0].plain in JOINERS]
    if joined and [word.plain for word in joined[-1].links] == [","]:
        phrases = [replace(p, links=[Word("and")]) if p is joined[-1] else p for p in phrases]
    text = render(phrases)
    return text.replace(", and", " and") if text.count(",") == 1 else text


def claims_of(phrases: Sequence[Phrase], as_sentence: bool = False) -> list[Claim]:
    """The first is the subject. Without `as_sentence`, "is" and "are" are taken out."""
    clause = _first_clause(phrases)
    groups: list[list[Phrase]] = []
    for phrase in clause if as_sentence else _without_auxiliaries(clause):
        links = [word.plain for word in phrase.links]
        follows_verb = groups and not groups[-1][-1].noun and set(links[:1]) <= PREPOSITIONS
        if groups and (links == ["of"] or follows_verb or _is_surroundings(phrase)):
            groups[-1].append(phrase)
        else:
            groups.append([phrase])
    return [Claim(group) for group in groups]


def is_whole(claim: Claim) -> bool:
    """Whether a sentence can end with it. "A man holding" cannot."""
    last = claim.phrases[-1]
    if last.noun:
        return True
    if last.modifiers:  # As in "is brown".
        return not last.determiners and bool(AUXILIARIES.intersection(claim.links[-1:]))
    return any(word.plain in INTRANSITIVE for word in last.links[-1:])


def _is_surroundings(phrase: Phrase) -> bool:
    return bool(phrase.noun and phrase.noun.plain in SURROUNDINGS and not phrase.modifiers)


def _first_clause(phrases: Sequence[Phrase]) -> list[Phrase]:
    """It also ends before "on it" and "in its mouth", which lean on words that may be dropped."""
    kept, has_predicate = list(phrases[:1]), False
    for place, phrase in enumerate(phrases[1:], start=1):
        links = {word.plain for word in phrase.links}
        after = {word.plain for other in phrases[place + 1 : place + 2] for word in other.links[:1]}
        is_new_subject = links <= JOINERS and has_predicate and after & AUXILIARIES
        is_owned = any(word.plain in OWNERS for word in phrase.determiners)
        is_pronoun = any(word.plain in PRONOUNS for word in phrase.words)
        is_unlinked = (not links and bool(kept[-1].noun)) or ("to" in links and has_verb(phrase))
        leans = is_owned or is_pronoun or (phrase.determiners and not phrase.noun)
        if links & CLAUSE_OPENERS or is_new_subject or leans or is_unlinked:
            break
        has_predicate = has_predicate or bool(links & AUXILIARIES) or has_verb(phrase)
        kept.append(phrase)
    return kept


def _without_auxiliaries(phrases: Sequence[Phrase]) -> list[Phrase]:
    kept, is_finite = list(phrases[:1]), False
    for phrase in phrases[1:]:
        plain = [word.plain for word in phrase.links]
        if is_finite and AUXILIARIES.intersection(plain):  # "Plays a horn and is wearing".
            break
        links = [word for word in phrase.links if word.plain not in AUXILIARIES]
        if HAVING.intersection(plain[-1:]):
            if any(map(has_verb, kept)):
                break
            links = [Word("with")]
        elif len(links) < len(plain) and all(word.plain in JOINERS for word in links):
            if phrase.noun or not all(w.plain in COLOURS | JOINERS for w in phrase.modifiers):
                break  # As in "is a kind of".
            kept[0] = replace(kept[0], modifiers=kept[0].modifiers or phrase.modifiers)
            continue
        is_finite = is_finite or (has_verb(phrase) and plain[0].endswith("s"))
        kept.append(replace(phrase, links=links))
    return kept
