"""Asks SigLIP of each claim in turn whether the caption fits the image better with it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from capsight.captioning.checked.claims import Claim, is_whole, text_of_claims
from capsight.captioning.checked.lexicon import Evidence
from capsight.captioning.checked.phrases import Word
from capsight.captioning.checked.screening import Screen
from capsight.captioning.checked.settings import Thresholds
from capsight.captioning.checked.word_lists import ALWAYS_THERE, OF_TEXT, RELATIONAL

MOST_CLAIMS = 4  # Of a sentence, with its subject.
MOST_GAIN = 2.5  # Any related thing raises a short text's cosine, so more proves no more.


@dataclass(frozen=True)
class Checker:
    fit: Callable[[str], float]  # 100 times a text's cosine with the image.
    evidence: Evidence
    screen: Screen
    thresholds: Thresholds

    def extended(self, kept: Sequence[Claim], claims: Sequence[Claim]) -> list[Claim]:
        """`kept` with those of `claims` that hold."""
        kept, dropped = list(kept), None
        for drafted in claims:
            of_person = any(map(self.screen.is_person, kept[-1].nouns + kept[0].nouns))
            plain = self.screen.without_doubtful_verb(drafted, of_person)
            if len(kept) >= MOST_CLAIMS or not (claim := _after_gap(plain, dropped, len(kept))):
                break
            if checked := self._checked(kept, claim, has_gap=bool(dropped)):
                kept.append(checked)
            dropped = None if checked else claim
        return kept

    def things(self, claims: Sequence[Claim]) -> list[Word]:
        singular = self.evidence.lexicon.singular
        return [n for claim in claims for n in claim.nouns if singular(n.text) not in RELATIONAL]

    def _checked(self, kept: list[Claim], drafted: Claim, has_gap: bool) -> Claim | None:
        claim = self.screen(drafted)
        if not claim or not is_whole(claim) or self._adds_nothing(kept, claim, drafted):
            return None
        gain = self.fit(text_of_claims([*kept, claim])) - self.fit(text_of_claims(kept))
        words = self.things([claim]) or claim.words
        probability = min(word.probability for word in words)
        support = min(gain, MOST_GAIN) + 2 * math.log(2 * probability + 1e-9)
        limits, is_early = self.thresholds, (len(kept) == 1 or claim.is_place) and not has_gap
        if support < (limits.early_support if is_early else limits.support):
            return None
        odds = 2.6 + 0.35 * support
        return replace(claim, chances={words[-1].text: 1 / (1 + math.exp(-odds))})

    def _adds_nothing(self, kept: list[Claim], claim: Claim, drafted: Claim) -> bool:
        """Such as "on the side", a thing named twice, or "with fur" that has lost its colour."""
        lexicon, things, last = self.evidence.lexicon, self.things([claim]), claim.phrases[-1]
        if things and claim.links == ["with"] and things[-1].plain in ALWAYS_THERE:
            return not last.modifiers or things[-1].plain == "sky"
        if claim.nouns and not things:
            return not (last.modifiers and claim.nouns[-1].plain in ("surface", "background"))
        said = {word for claim in kept for word in text_of_claims([claim]).lower().split()}
        heads = {lexicon.singular(noun.text).split()[-1] for noun in things}
        was_modified = bool(drafted.phrases[-1].modifiers) and not last.modifiers
        is_alive = any(lexicon.is_living(noun.text) for noun in self.things(kept[:1]))
        is_vague = was_modified and is_alive and not claim.is_place
        return is_vague or bool(heads & {*said, *map(lexicon.singular, said)})


def _after_gap(claim: Claim, dropped: Claim | None, kept: int) -> Claim | None:
    """Most claims lean on the one before. A list's next item, or the subject's place, does not."""
    if not dropped:
        return claim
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
