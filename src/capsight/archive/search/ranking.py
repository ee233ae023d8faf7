"""Orders photos by their cosine with the query, plus a bonus for the query's exact words.

Shapes: N photos, D SigLIP's width.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from capsight.archive.search.catalogue import Catalogue, Places
from capsight.archive.search.space import space
from capsight.archive.search.terms import asked
from capsight.vision.embeddings import Floats

# All in cosine. A photo that shows the query has about 0.14, and any other about 0.03.
FITS, FITS_LIKENESS = 0.1, 0.7
# For all of the query's words. A person's outweigh the embedding, which knows nobody's name. Part
# of them earns little, or photos with descriptions would crowd out better ones that have none.
WRITTEN, ANY_SHARE = 0.12, 0.02
# Likewise for one, two, or more words read in the image. One alone is more likely meant as a thing.
READ = (0.0, 0.13, 0.21)
# An image whose text or caption has all the words ranks at least just below those that show them.
MENTIONED, MENTIONED_SLOPE = 0.105, 0.15
SHORTLIST, SHORTLIST_SHARE = 2000, 0.002  # Photos whose embeddings are read: so many, and so much.


@dataclass(frozen=True)
class Match:
    path: str
    score: float  # Comparable within one search.
    fits: bool  # False for a poor match, which is listed only because nothing is better.


@dataclass(frozen=True)
class WordMatches:
    bonus: Floats  # [N]
    mentioned: NDArray[np.bool_]  # [N]


def word_matches(photos: Catalogue, query: str) -> WordMatches:
    """Each term counts by its rarity. A folder that holds all the photos tells nothing."""
    terms, bonus = asked(query), np.zeros(len(photos), np.float32)
    shares = {column: np.zeros_like(bonus) for column in ("written", "generated", "read")}
    total = 1e-9
    for term in terms:
        holders = {column: photos.holding(term, column) for column in shares}
        if len(under := photos.under(term)) < len(photos):
            holders["written"] = np.concatenate([holders["written"], under])
        weight = np.log1p(len(photos) / np.clip(sum(map(len, holders.values())), 1, len(photos)))
        total += weight
        for column, places in holders.items():
            shares[column][places] += weight
    places = np.flatnonzero(shares["written"] + shares["generated"] + shares["read"])
    written, generated, read = (share[places] / total for share in shares.values())
    # A figure, such as an invoice's number, is never meant as a thing.
    has_figure = any(len(term) > 2 and term.isdigit() for term in terms)
    in_image = READ[-1 if has_figure else min(len(terms), len(READ)) - 1] * read**2
    bonus[places] = np.maximum(WRITTEN * written**3, in_image)
    bonus[places] += ANY_SHARE * np.maximum(written, generated)
    mentioned = np.zeros(len(photos), bool)
    mentioned[places] = np.maximum(generated, read) > 0.999
    return WordMatches(bonus, mentioned)


def ranked(
    photos: Catalogue, query: Floats, words: WordMatches, allowed: NDArray[np.bool_], top: int
) -> Iterator[tuple[int, float]]:
    """Places and scores, the best first. There are more than `top`, since a file may be gone."""
    count = max(SHORTLIST + int(SHORTLIST_SHARE * len(photos)), 4 * top)
    places = _shortlist(photos, query, words, allowed, count)
    parts = np.array_split(places, len(places) // SHORTLIST + 1)
    cosines = np.concatenate([np.vecdot(photos.embeddings(part), query) for part in parts])
    least = np.where(words.mentioned[places], MENTIONED + MENTIONED_SLOPE * cosines, -1)
    scores = np.maximum(cosines + words.bonus[places], least)
    return ((int(places[row]), float(scores[row])) for row in np.argsort(-scores, kind="stable"))


def _shortlist(
    photos: Catalogue, query: Floats, words: WordMatches, allowed: NDArray[np.bool_], count: int
) -> Places:
    if np.count_nonzero(allowed) <= count:
        return np.flatnonzero(allowed)
    estimates = space().estimates(query, photos.codes) + words.bonus
    estimates[words.mentioned] += MENTIONED / 2
    estimates[~allowed] = -np.inf
    return np.argpartition(estimates, -count)[-count:]
