"""Asks the writer outright about each further thing in a caption. It denies half of its errors.

The question is POPE's (Li et al., arXiv:2305.10355).
"""

import math
from collections.abc import Generator
from dataclasses import replace

from capsight.captioning.checked.checking import Checker
from capsight.captioning.checked.claims import Claim
from capsight.captioning.checked.phrases import article
from capsight.captioning.checked.writer import Ask, Draft, text_of

QUESTION = "Is there {} {} in this image? Answer yes or no."
SEEN, UNSEEN = 2, 200  # Ranks in the lexicon: one that needs no question; the worst that counts.


def confirmed(claims: list[Claim], checker: Checker) -> Generator[Ask, Draft, list[Claim]]:
    """The claims before the first one denied. The less SigLIP sees, the surer the yes must be."""
    kept, limits = claims[:1], checker.thresholds
    for claim in claims[1:]:
        noun = next(reversed(checker.things([claim])), None)
        rank = checker.evidence.rank(noun.text) if noun else None
        if not noun or rank is None or rank <= SEEN or noun.plain in checker.screen.given:
            kept.append(claim)
            continue
        if claim.is_place and not checker.evidence.lexicon.is_a(noun.text, "clothing", "furniture"):
            kept.append(claim)
            continue
        thing = " ".join(word.text for word in [*claim.phrases[-1].modifiers, noun])
        odds = _odds_of_yes((yield Ask(QUESTION.format(article(thing), thing), sentences=0)))
        spare = odds - limits.yes - limits.yes_for_rank * math.log10(min(rank, UNSEEN))
        if spare < 0:
            break
        doubts = {words: (1 - p) * 1.6 / (1 + spare / 2) for words, p in claim.chances.items()}
        kept.append(replace(claim, chances={words: 1 - doubt for words, doubt in doubts.items()}))
    return kept


def _odds_of_yes(draft: Draft) -> float:
    """As a logarithm. A writer that tells no probability is taken at its word."""
    says_yes = text_of(draft).strip().lower().startswith("yes")
    probability = min(draft[0][1], 0.9999) if says_yes else 0.01
    return math.log(probability / (1 - probability))
