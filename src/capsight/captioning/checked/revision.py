"""Turns a writer's draft into a chain of claims that hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from capsight.captioning.checked import chances
from capsight.captioning.checked.checking import MOST_CLAIMS, Checker
from capsight.captioning.checked.claims import Claim, claims_of, is_whole, text_of_claims
from capsight.captioning.checked.phrases import Phrase, Word, has_verb, parse
from capsight.captioning.checked.subject import (
    Subject,
    find_subject,
    is_among,
    is_contradicted,
    is_sure,
    likeliest_subject,
    living_kind,
    with_subject,
)
from capsight.captioning.checked.word_lists import DETERMINERS, NUMBERS, PREPOSITIONS, PRONOUNS

_PREAMBLE = re.compile(
    r"(in|on) [^,]* , |(in )?(this|the) (image|picture|photo)( ,)? "
    r"(we can see|i can see|there (is|are)|shows|depicts|features) |(this|there) (is|are) |"
    r"an? (\S+ ){0,3}?(image|picture|photo|photograph|view|shot|close-up|close up) (of|shows) "
)


@dataclass(frozen=True)
class Reviser:
    checker: Checker

    def opening(self, words: Sequence[Word]) -> list[Claim]:
        """Of the sentence that names the subject. There are none if no subject holds."""
        checker, limits = self.checker, self.checker.thresholds
        phrases = parse(self._without_preamble(words), checker.evidence.lexicon)
        nouns = [phrase.noun.text for phrase in phrases if phrase.noun]
        agreed = checker.evidence.favouring(nouns, limits.writer_bonus)
        if subject := find_subject(checker.evidence, limits, nouns):
            phrases = with_subject(phrases, subject, agreed, limits)
        first, *rest = claims_of(phrases) or [Claim([Phrase()])]
        head = self._subject_claim(first, nouns)
        claims = checker.extended([head], rest) if head else []
        rival = likeliest_subject(checker.evidence, limits)
        if not claims and rival.chance < limits.overruling:
            # In a busy scene SigLIP is sure of nothing, and has no right to overrule.
            head = self._subject_claim(first, nouns, lenient=True)
            written = checker.extended([head], rest) if head else []
            is_guess = rival.chance < limits.likely
            if written and (is_guess or self.merit(written) > self.merit([subject_claim(rival)])):
                return written
        return self._against(rival, claims, rest)

    def _against(self, rival: Subject, claims: list[Claim], rest: list[Claim]) -> list[Claim]:
        """The claims, unless SigLIP's likeliest thing joins them or takes their subject's place."""
        checker, limits = self.checker, self.checker.thresholds
        lexicon = checker.evidence.lexicon
        if rival.chance < limits.likely and not claims:
            rival = living_kind(checker.evidence, limits) or rival
        if rival.chance < limits.likely or self._is_answered(rival, claims):
            return claims
        if any(map(checker.screen.is_person, checker.things(claims[:1]))):
            return self._beside_people(claims, rival)
        if not lexicon.is_living(rival.name):
            if any(lexicon.is_a(noun.text, "animal") for noun in checker.things(claims[:1])):
                return claims  # An animal that has passed its check is no less there for a zoo.
            rest = list(takewhile(lambda claim: not has_verb(claim.phrases[0]), rest))
        other = checker.extended([subject_claim(rival)], [c for c in rest if not c.is_item])
        # The surer SigLIP is, the less the writer's wording has to count.
        margin = 8 * (rival.chance - 0.6)
        is_known = lexicon.is_everyday(rival.name)
        may_overrule = rival.chance >= (limits.overruling if is_known else limits.sure_of_rare)
        is_better = not claims or (may_overrule and self.merit(other) + margin > self.merit(claims))
        return other if is_better else claims

    def merit(self, claims: Sequence[Claim]) -> float:
        return self.checker.fit(text_of_claims(claims)) if claims else -100

    def continuation(self, lead: Claim, words: Sequence[Word]) -> list[Claim]:
        """What follows a subject that is not in question. The result begins with it."""
        stand_in = [Word("a"), Word("dog")]
        phrases = parse([*stand_in, *words], self.checker.evidence.lexicon)
        return self.checker.extended([lead], claims_of(phrases)[1:])

    def later_sentence(self, words: Sequence[Word]) -> list[Claim]:
        phrases = parse(self._lowered(words), self.checker.evidence.lexicon)
        first, *rest = claims_of(phrases, as_sentence=True) or [Claim([])]
        head = self.checker.screen(first)
        things = self.checker.things([head]) if head else []
        if not (head and head.nouns and all(map(self._may_be_there, things))):
            return []
        return self.checker.extended([head], rest)

    def _may_be_there(self, noun: Word) -> bool:
        checker = self.checker
        if checker.screen.is_person(noun):
            return True
        return not is_contradicted(noun.text, checker.evidence, checker.thresholds)

    def _subject_claim(
        self, drafted: Claim, written: list[str], lenient: bool = False
    ) -> Claim | None:
        """`written` are the writer's own nouns. `lenient` checks animals and plants alone."""
        checker, claim = self.checker, self.checker.screen(drafted)
        if not claim or claim.links or not is_whole(claim) or not checker.things([claim]):
            return None
        if "'" in claim.nouns[-1].text:
            return None
        found, evidence = {}, checker.evidence
        for noun in checker.things([claim]):
            if noun.plain in checker.screen.given:
                continue
            if checker.screen.is_person(noun):
                found[noun.text] = chances.OF_PERSON
            elif self._may_be_there(noun):
                is_written = is_among(noun.text, written, evidence.lexicon)
                of_name = chances.of_written_name if is_written else chances.of_proposed_name
                found[noun.text] = of_name(evidence.chance(noun.text))
            elif lenient and (noun.plain == "game" or not evidence.lexicon.is_living(noun.text)):
                found[noun.text] = chances.OF_UNSEEN_NAME
            else:
                return None
        return replace(claim, chances=found)

    def _is_answered(self, rival: Subject, claims: list[Claim]) -> bool:
        """Whether the claims have a word for SigLIP's likeliest thing, or one nearly as likely."""
        evidence, least = self.checker.evidence, self.checker.thresholds.outdone * rival.chance
        nouns = [noun.text for noun in self.checker.things(claims)]
        telling = (noun for noun in nouns if not evidence.lexicon.is_vague(noun))
        is_said = rival.name.lower() in text_of_claims(claims).lower()
        is_said = is_said or rival.name.split()[0] in nouns  # "A bus" at a bus station.
        return is_said or any(evidence.chance(noun) > least for noun in telling)

    def _beside_people(self, claims: list[Claim], thing: Subject) -> list[Claim]:
        kept, lexicon = claims[: MOST_CLAIMS - 1], self.checker.evidence.lexicon
        is_worn = lexicon.is_a(thing.name, "clothing")
        if is_worn or not is_sure(thing, lexicon, self.checker.thresholds):
            return claims
        # Where the writer has named what they hold, SigLIP's thing is likely the same one.
        is_told = not self.checker.is_of_people_alone(claims)
        has_object = any(not (c.tells_place or c.links == ["and"]) for c in claims[1:])
        if is_told and (has_object or thing.chance < self.checker.thresholds.settled):
            return claims
        link = "and" if kept[-1].links == ["with"] else "with"
        link = "in" if lexicon.is_a(thing.name, "building", "room", "shop") else link
        added = Phrase([Word(link)], [Word("a")], noun=Word(thing.name, thing.chance / 2))
        longer = self.checker.extended(kept, [Claim([added])])
        return longer if len(longer) > len(kept) else claims

    def _without_preamble(self, words: Sequence[Word]) -> list[Word]:
        while found := _PREAMBLE.match(" ".join(word.plain for word in words)):
            words = words[len(found[0].split()) :]
        return self._lowered(words)

    def _lowered(self, words: Sequence[Word]) -> list[Word]:
        """A capital then marks a name."""
        lexicon = self.checker.evidence.lexicon
        if not words or words[0].plain in self.checker.screen.given:
            return list(words)
        first = words[0].plain
        is_common = first in lexicon.tables.classes or lexicon.singular(first) != first
        if lexicon.is_proper(words[0].text) or not (is_common or first in _GRAMMAR):
            return list(words)
        return [replace(words[0], text=first), *words[1:]]


_GRAMMAR = DETERMINERS | NUMBERS | PREPOSITIONS | PRONOUNS


def subject_claim(subject: Subject) -> Claim:
    phrase = Phrase(determiners=[Word("a")], noun=Word(subject.name))
    return Claim([phrase], {subject.name: chances.of_proposed_name(subject.chance)})
