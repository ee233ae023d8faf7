"""An image's keywords: the caption's nouns and their kinds, or those of a user's list that fit."""

import re
from collections.abc import Sequence

import numpy as np

from capsight.captioning.checked.observer import PHOTO, Observation
from capsight.captioning.checked.settings import Thresholds
from capsight.captioning.checked.subject import find_subject
from capsight.captioning.checked.wording import DOUBTFUL, Caption
from capsight.vision.embeddings import Floats, dots

MOST_KEYWORDS = 8
LISTED_RANK = 60  # A user's word must fit as well as one of so many of the lexicon's things.


def own_keywords(seen: Observation, caption: Caption, thresholds: Thresholds) -> list[str]:
    lexicon, evidence = (
        seen.evidence.lexicon,
        seen.evidence.favouring(caption.nouns, thresholds.writer_bonus),
    )
    words = [kind for kind in seen.kinds if kind not in (PHOTO, "image") and " of " not in kind]
    nouns = (noun for noun in caption.nouns if noun != "camera" or "the camera" not in caption.text)
    sure = (noun for noun in nouns if caption.chances.get(noun, 1) > DOUBTFUL / 2)
    words += (noun if lexicon.is_proper(noun) else lexicon.singular(noun) for noun in sure)
    if PHOTO in seen.kinds and (subject := find_subject(seen.evidence, thresholds, caption.nouns)):
        things = lexicon.covered(subject.name)
        kinds = lexicon.broader([max(things, key=lambda thing: evidence.logits[thing])])
        words += subject.name, *(kind for kind in kinds if evidence.chance(kind) > DOUBTFUL)
    words += (block.text for block in seen.main_text if re.fullmatch(r"\w+( \w+){0,2}", block.text))
    return list(dict.fromkeys(words))[:MOST_KEYWORDS]


def listed_keywords(seen: Observation, words: Sequence[str], vectors: Floats) -> list[str]:
    """`vectors` are the words' embeddings, [words, D]. The best come first."""
    [cosines], lexicon = dots(seen.embedding[None], vectors), seen.evidence.lexicon
    least = np.sort(dots(seen.embedding[None], lexicon.things)[0])[-LISTED_RANK]
    # "Dog" fits a beagle worse than dozens of breeds do, so the lexicon's kinds count too.
    fits = (cosines >= least) | [seen.evidence.chance(word) > 0.5 for word in words]
    return [words[place] for place in np.argsort(-cosines) if fits[place]][:MOST_KEYWORDS]
