"""Asks SigLIP of each claim in turn whether the caption fits the image better with it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from capsight.captioning.checked import chances
from capsight.captioning.checked.claims import Claim, is_whole, text_of_claims
from capsight.captioning.checked.lexicon import Evidence
from capsight.captioning.checked.phrases import Word, has_verb
from capsight.captioning.checked.screening import Screen
from capsight.captioning.checked.settings import Thresholds
from capsight.captioning.checked.word_lists import ALWAYS_THERE, OF_TEXT, RELATIONAL

MOST_CLAIMS = 4  # Of a sentence, with its subject.
MOST_GAIN = 2.5  # Any related thing raises a short text's cosine, so more proves no more.


@dataclass(frozen=True)
class _Grounds:
    """What speaks for one detail."""

    gain: float  # The rise in the caption's fit.
    probability: float  # The writer's, of the least likely noun.
    is_seen: bool  # Its thing is among the lexicon's likeliest.
    is_of_people: bool  # The lexicon has none, so it could not see them.
    is_place: bool
    is_first: bool
    has_gap: bool  # The claim before it was dropped.

    @property
    def support(self) -> float:
        return min(self.gain, MOST_GAIN) + 2 * math.log(2 * self.probability + 1e-9)

    def suffice(self, limits: Thresholds) -> bool:
        is_early = self.is_place or (self.is_first and not self.has_gap)
        least = limits.unseen if is_early else limits.unseen_after_gap
        is_likely = self.probability >= (limits.unseen_place if self.is_place else least)
        is_witnessed = self.is_seen or self.is_of_people or self.gain >= limits.clear_gain
        fits = self.is_first or self.is_place or self.gain >= limits.least_gain
        needed = limits.early_support if is_early else limits.support
        is_supported = self.support + limits.seen_bonus * self.is_seen >= needed
        return (is_likely or is_witnessed) and fits and is_supported


@dataclass(frozen=True)
class Checker:
    fit: Callable[[str], float]  # 100 times a text's cosine with the image.
    evidence: Evidence
    screen: Screen
    thresholds: Thresholds

    def extended(self, kept: Sequence[Claim], claims: Sequence[Claim]) -> list[Claim]:
        """`kept` with those of `claims` that hold."""
        kept, dropped, is_broken = list(kept), None, False
        for drafted in claims:
            of_person = any(map(self.screen.is_person, kept[-1].nouns + kept[0].nouns))
            plain = self.screen.without_doubtful_verb(drafted, of_person)
            claim = None if is_broken else _after_gap(plain, dropped, len(kept))
            if not claim and len(kept) == 1:
                claim, is_broken = self._salvaged(plain), True
                if not claim:
                    continue
            if len(kept) >= MOST_CLAIMS or not claim:
                break
            if claim.links == ["and"] and has_verb(kept[-1].phrases[0]):
                break  # "A woman eating a hot dog and a baby."
            if dropped and claim.links[:1] == ["on"] and not self._is_alive(kept[0]):
                break  # "A bedroom [with a poster] on the wall."
            if claim.links == ["with"] == kept[-1].links:
                claim = claim.linked("and")
            if checked := self._checked(kept, claim, has_gap=bool(dropped)):
                kept.append(checked)
            dropped = None if checked else claim
        return kept

    def things(self, claims: Sequence[Claim]) -> list[Word]:
        singular = self.evidence.lexicon.singular
        return [n for claim in claims for n in claim.nouns if singular(n.text) not in RELATIONAL]

    def is_of_people_alone(self, claims: Sequence[Claim]) -> bool:
        return all(map(self.screen.is_person, self.things(claims)))

    def _checked(self, kept: list[Claim], drafted: Claim, has_gap: bool) -> Claim | None:
        claim = self.screen(drafted)
        if not claim or not is_whole(claim) or self._adds_nothing(kept, claim, drafted):
            return None
        things = self.things([claim])
        words, is_seen = things or claim.words, bool(things) and self._is_seen(things[-1])
        # The further the writer goes, the more it invents.
        is_too_late = len(kept) > 1 and not (is_seen or claim.tells_place)
        if is_too_late or any(map(self._is_wrong_animal, things)):
            return None
        if not (claim := self.screen.without_doubtful_action(claim, is_seen)):
            return None
        grounds = _Grounds(
            gain=self.fit(text_of_claims([*kept, claim])) - self.fit(text_of_claims(kept)),
            probability=min(word.probability for word in words),
            is_seen=is_seen,
            is_of_people=all(map(self.screen.is_person, things)),
            is_place=claim.tells_place and not has_gap,
            is_first=len(kept) == 1,
            has_gap=has_gap,
        )
        if not grounds.suffice(self.thresholds):
            return None
        chance = chances.of_detail(grounds.support, is_seen, claim.tells_place)
        return replace(claim, chances={words[-1].text: chance})

    def _salvaged(self, claim: Claim) -> Claim | None:
        """A thing that SigLIP sees is still there when its tie to the subject has been cut."""
        phrase = next((p for p in claim.phrases if p.noun and self._is_seen(p.noun)), None)
        if not phrase or not phrase.determiners or claim.tells_place:
            return None
        return Claim([phrase]).linked("with")

    def _is_alive(self, subject: Claim) -> bool:
        is_living = self.evidence.lexicon.is_living
        return any(self.screen.is_person(n) or is_living(n.text) for n in subject.nouns)

    def _is_seen(self, noun: Word) -> bool:
        rank, is_vague = self.evidence.rank(noun.text), self.evidence.lexicon.is_vague(noun.text)
        return rank is not None and rank <= self.thresholds.seen_rank and not is_vague

    def _is_wrong_animal(self, noun: Word) -> bool:
        """An animal beside the subject has a small chance, so it is weighed against its likes."""
        evidence, least = self.evidence, self.thresholds.animal
        if self.screen.is_person(noun) or not evidence.lexicon.is_a(noun.text, "animal"):
            return False
        return evidence.chance(noun.text) < least * evidence.chance("animal")

    def _adds_nothing(self, kept: list[Claim], claim: Claim, drafted: Claim) -> bool:
        """Such as "on the side", a thing named twice, or "with fur" that has lost its colour."""
        lexicon, things, last = self.evidence.lexicon, self.things([claim]), claim.phrases[-1]
        if things and claim.links == ["with"] and things[-1].plain in ALWAYS_THERE:
            return not last.modifiers or things[-1].plain in ("sky", "nose")
        if things and things[-1].plain == "camera" and claim.links == ["at"]:
            return not has_verb(kept[-1].phrases[-1])  # It may have lost its "looking".
        if claim.nouns and not things:
            return not (last.modifiers and claim.nouns[-1].plain in ("surface", "background"))
        said = {word for claim in kept for word in text_of_claims([claim]).lower().split()}
        heads = {lexicon.singular(noun.text).split()[-1] for noun in things}
        was_modified = bool(drafted.phrases[-1].modifiers) and not last.modifiers
        is_alive = any(lexicon.is_living(noun.text) for noun in self.things(kept[:1]))
        is_vague = was_modified and is_alive and not claim.is_place
        heads |= {noun.plain.split()[0] for noun in things if claim.is_place}
        return is_vague or bool(heads & {*said, *map(lexicon.singular, said)})


def _after_gap(claim: Claim, dropped: Claim | None, kept: int) -> Claim | None:
    """Most claims lean on the one before. A list's next item, or the subject's place, does not."""
    if not dropped:
        return claim
    if dropped.links == ["in"] and kept == 1 and has_verb(claim.phrases[0]):
        return claim  # "Men [in suits] cutting a ribbon."
    if dropped.links != ["with"] and not dropped.is_item:
        return None
    if claim.is_item:
        first, *others = claim.phrases
        if not dropped.is_item:
            is_one = first.noun and not first.noun.plain.endswith("s")
            determiners = first.determiners or [Word("a")] * bool(is_one)
            first = replace(first, links=[Word("with")], determiners=determiners)
        return Claim([first, *others])
    is_of_text = OF_TEXT.intersection(word.plain.removesuffix("s") for word in dropped.words)
    return claim if claim.is_place and kept == 1 and not is_of_text else None
