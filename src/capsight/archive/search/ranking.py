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

# In cosine. A photo that shows the query has about 0.13, and any other about 0.02.
FITS, FITS_LIKENESS = 0.08, 0.7
# For all of the query's words. A person's outweigh the embedding, which knows nobody's name.
WRITTEN, GENERATED = 0.14, 0.02
# For each of up to three words read in the image: one alone is more likely meant as a thing.
READ, MOST_READ = 0.05, 3
SHORTLIST, SHORTLIST_SHARE = 2000, 0.002  # Photos whose embeddings are read: so many, and so much.


@dataclass(frozen=True)
class Match:
    path: str
    score: float  # Comparable within one search.
    fits: bool  # False for a poor match, which is listed only because nothing is better.


def word_bonuses(photos: Catalogue, query: str) -> Floats:
    """[N]. Each term counts by its rarity, so one that all the photos have tells nothing."""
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
    words = MOST_READ if any(len(term) > 2 and term.isdigit() for term in terms) else len(terms)
    in_image = READ * min(words, MOST_READ) * read**2
    bonus[places] = np.maximum(WRITTEN * written, in_image) + GENERATED * generated
    return bonus


def ranked(
    photos: Catalogue, query: Floats, bonus: Floats, allowed: NDArray[np.bool_], top: int
) -> Iterator[tuple[int, float]]:
    """Places and scores, the best first. There are more than `top`, since a file may be gone."""
    count = max(SHORTLIST + int(SHORTLIST_SHARE * len(photos)), 4 * top)
    places = _shortlist(photos, query, bonus, allowed, count)
    parts = np.array_split(places, len(places) // SHORTLIST + 1)
    scores = np.concatenate([np.vecdot(photos.embeddings(part), query) for part in parts])
    scores += bonus[places]
    return ((int(places[row]), float(scores[row])) for row in np.argsort(-scores, kind="stable"))


def _shortlist(
    photos: Catalogue, query: Floats, bonus: Floats, allowed: NDArray[np.bool_], count: int
) -> Places:
    if np.count_nonzero(allowed) <= count:
        return np.flatnonzero(allowed)
    estimates = space().estimates(query, photos.codes) + bonus
    estimates[~allowed] = -np.inf
    return np.argpartition(estimates, -count)[-count:]
