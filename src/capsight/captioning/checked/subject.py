"""Names a photo's subject as exactly as two models allow, and puts that name into a draft."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from capsight.captioning.checked.lexicon import LIVING, Evidence, Lexicon
from capsight.captioning.checked.phrases import Phrase, Word
from capsight.captioning.checked.settings import Thresholds
from capsight.captioning.checked.word_lists import COLOURS

SYNONYMS = 3  # A noun that covers no more things is as exact as any of them.


@dataclass(frozen=True)
class Subject:
    name: str
    chance: float


def find_subject(
    evidence: Evidence, thresholds: Thresholds, written: Sequence[str] = ()
) -> Subject | None:
    """The narrowest name that is sure enough: "beagle", or else "hound", or else "dog".

    The writer's nouns speak for their own names. Its "dog" says nothing for any one breed.
    """
    lexicon, agreed = evidence.lexicon, evidence.favouring(written, thresholds.writer_bonus)
    subjects = (
        Subject(name, (agreed if is_among(name, written, lexicon) else evidence).chance(name))
        for name in agreed.names()
        if not lexicon.is_vague(name)
    )
    return next((subject for subject in subjects if is_sure(subject, lexicon, thresholds)), None)


def is_among(name: str, nouns: Sequence[str], lexicon: Lexicon) -> bool:
    """Whether one of the nouns means nearly the same, as "plane" and "airplane" do."""
    things, others = set(lexicon.covered(name)), map(lexicon.covered, nouns)
    return name in nouns or any(
        things.intersection(o) and len(o) <= SYNONYMS * len(things) for o in others
    )


def is_sure(subject: Subject, lexicon: Lexicon, thresholds: Thresholds) -> bool:
    if subject.name in lexicon.tables.broader:
        return subject.chance >= thresholds.sure_of_kind
    is_everyday = lexicon.is_everyday(subject.name)
    return subject.chance >= (thresholds.sure if is_everyday else thresholds.sure_of_rare)


def likeliest_subject(evidence: Evidence, thresholds: Thresholds) -> Subject:
    """For a photo whose drafts have failed. It is never as vague as "a container"."""
    lexicon = evidence.lexicon
    subjects = [Subject(name, evidence.chance(name)) for name in evidence.names()]
    telling = [s for s in subjects if not lexicon.is_vague(s.name)] or subjects
    bars = thresholds.overruling, thresholds.likely
    likely = (subject for least in bars for subject in telling if subject.chance >= least)
    return next(likely, max(telling, key=lambda subject: subject.chance))


def living_kind(evidence: Evidence, thresholds: Thresholds) -> Subject | None:
    """The last resort: "an animal in the water" is still true."""
    kinds = (Subject(name, evidence.chance(name)) for name in ("animal", "plant"))
    return next((kind for kind in kinds if kind.chance >= thresholds.sure_of_rare), None)


def is_contradicted(noun: str, evidence: Evidence, thresholds: Thresholds) -> bool:
    """SigLIP would know an animal or a plant, so where it sees another, it is believed.

    A photo has room for many other things, so one of those need only be among the likelier.
    """
    rank, lexicon = evidence.rank(noun), evidence.lexicon
    is_beside_animal = lexicon.is_a(noun, "plant") and evidence.chance("animal") > 0.5
    if lexicon.is_living(noun) and evidence.chance(LIVING) > 0.5 and not is_beside_animal:
        return evidence.chance(noun) < thresholds.living
    if lexicon.is_vague(noun) and evidence.chances.max() > thresholds.sure_of_rare:
        return evidence.chance(noun) < thresholds.living  # Something of a wide kind always ranks.
    return rank is not None and rank > thresholds.subject_rank


def with_subject(
    phrases: Sequence[Phrase], subject: Subject, evidence: Evidence, thresholds: Thresholds
) -> list[Phrase]:
    """The draft with its own word for the subject replaced, if it has one that can be bettered.

    That word may be broader ("a dog"), narrower and wrong ("a pug"), or a near miss ("a duck"
    for a coot).
    """
    lexicon = evidence.lexicon
    things = set(lexicon.covered(subject.name))
    best = max(things, key=lambda thing: evidence.logits[thing])
    kin = {thing for noun in lexicon.kin(best) for thing in lexicon.covered(noun)}
    nouns = {
        place: p.noun.text for place, p in enumerate(phrases) if p.noun and "'" not in p.noun.text
    }
    for related in (things, kin):
        for place, noun in nouns.items():
            covered = set(lexicon.covered(noun))
            if not covered & related:
                continue
            is_outdone = evidence.chance(noun) < thresholds.outdone * subject.chance
            if related is things:
                is_narrowed = things < covered and len(covered) > SYNONYMS
                renames = is_narrowed or (bool(covered - things) and is_outdone)
                renames = renames or is_contradicted(noun, evidence, thresholds)
            else:
                is_exact = len(things) <= SYNONYMS
                renames = is_outdone and (is_exact or (place == 0 and lexicon.is_living(noun)))
            others = {other.lower() for other in nouns.values() if other != noun}
            if not renames or others.intersection(subject.name.lower().split()):
                return list(phrases)
            return [
                *phrases[:place],
                _renamed(phrases[place], subject, evidence),
                *phrases[place + 1 :],
            ]
    return list(phrases)


def _renamed(phrase: Phrase, subject: Subject, evidence: Evidence) -> Phrase:
    assert phrase.noun
    lexicon, old = evidence.lexicon, phrase.noun.plain
    if lexicon.singular(old) == lexicon.singular(subject.name):
        return phrase
    name = lexicon.plural(subject.name) if lexicon.singular(old) != old else subject.name
    # "A black bird" must not become "a black black swan", nor "a train car" "a train tram".
    words = set(name.lower().replace("-", " ").split())
    said = {word.plain for word in phrase.modifiers}
    keeps = not (words & said or (words & COLOURS and said & COLOURS))
    is_noun = (
        lexicon.covered(word.text) and word.plain not in COLOURS for word in phrase.modifiers
    )
    modifiers = phrase.modifiers if keeps and not any(is_noun) else []
    return replace(phrase, modifiers=modifiers, noun=Word(name))
