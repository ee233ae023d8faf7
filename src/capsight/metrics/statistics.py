"""What BLEU, ROUGE-L and CIDEr-D need to know of one caption, as pycocoevalcap defines them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

Words: TypeAlias = Sequence[str]
Grams: TypeAlias = Counter[tuple[str, ...]]

ORDERS = 4
CIDER_SIGMA = 6
ROUGE_BETA = 1.2


class References:
    """The reference captions of many photos, counted once. CIDEr's weights come from them all."""

    def __init__(self, photos: Sequence[Sequence[Words]]) -> None:
        self._words = photos
        self._grams = [[_count_grams(words) for words in photo] for photo in photos]
        seen_in: Grams = Counter()
        for photo in self._grams:
            seen_in.update(set().union(*(grams for orders in photo for grams in orders)))
        self._unseen_weight = math.log(len(photos))
        self._weights = {gram: self._unseen_weight - math.log(n) for gram, n in seen_in.items()}
        self._norms = [[self._norms_of(orders) for orders in photo] for photo in self._grams]

    def statistics(self, photo: int, words: Words) -> list[float]:
        """Matches and guesses for each order, both lengths for BLEU, ROUGE-L, and CIDEr-D."""
        orders = _count_grams(words)
        norms = self._norms_of(orders)
        references = self._words[photo]
        clipped: list[dict[tuple[str, ...], int]] = [{} for _ in orders]
        cider = 0.0
        for reference, their_orders, their_norms in zip(
            references, self._grams[photo], self._norms[photo], strict=True
        ):
            similarity = 0.0
            for n, (ours, theirs) in enumerate(zip(orders, their_orders, strict=True)):
                product = 0.0
                for gram in ours.keys() & theirs.keys():
                    shared = min(ours[gram], theirs[gram])
                    clipped[n][gram] = max(shared, clipped[n].get(gram, 0))
                    product += shared * theirs[gram] * self._weights[gram] ** 2
                if product:
                    similarity += product / (norms[n] * their_norms[n])
            cider += similarity * math.exp(
                -(((len(words) - len(reference)) / CIDER_SIGMA) ** 2) / 2
            )
        closest = min(sorted(map(len, references)), key=lambda length: abs(length - len(words)))
        return [
            *(sum(matches.values()) for matches in clipped),
            *(max(0, len(words) - n) for n in range(ORDERS)),
            len(words),
            closest,
            _rouge_l(words, references),
            10 * cider / (ORDERS * len(references)),
        ]

    def _norms_of(self, orders: list[Grams]) -> list[float]:
        weight, unseen = self._weights.get, self._unseen_weight
        return [
            math.hypot(*[count * weight(gram, unseen) for gram, count in grams.items()])
            for grams in orders
        ]


def _count_grams(words: Words) -> list[Grams]:
    shifted = [words[start:] for start in range(ORDERS)]
    return [Counter(zip(*shifted[: n + 1], strict=False)) for n in range(ORDERS)]


def _rouge_l(words: Words, references: Sequence[Words]) -> float:
    positions: dict[str, int] = {}
    for index, word in enumerate(words):
        positions[word] = positions.get(word, 0) | 1 << index
    everything = (1 << len(words)) - 1
    precision = recall = 0.0
    for reference in references:
        # The longest common subsequence, with a row of its table in the bits of one integer.
        row = everything
        for word in reference:
            matches = row & positions.get(word, 0)
            row = (row + matches) | (row - matches)
        if common := len(words) - (row & everything).bit_count():
            precision = max(precision, common / len(words))
            recall = max(recall, common / len(reference))
    if not precision:
        return 0.0
    return (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision)
