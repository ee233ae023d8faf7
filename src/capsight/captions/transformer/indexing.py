"""Builds the index of scenes and words that grounds a decoder in SigLIP's space."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from capsight.inference.grounding import WORD_PROMPT, Floats, Index, Space, quantised
from capsight.inference.vocabulary import Subwords
from capsight.metrics.objects import named
from capsight.vision.texts import embed_texts

HINTED_WORDS = 2500  # Besides the keywords, the most frequent words get an embedding.
MOST_THINGS = 16  # Of one scene.


def embed_scenes(scenes: Sequence[Sequence[str]]) -> Floats:
    """A scene's captions are read as one text, which finds its photo far more often than one
    caption does, at the same cost."""
    return embed_texts([" ".join(captions) for captions in scenes])


def embed_words(words: Sequence[str]) -> Floats:
    return embed_texts([WORD_PROMPT.format(word) for word in words])


def build_index(
    scenes: Sequence[Sequence[str]],
    tokens: Sequence[Sequence[list[int]]],
    vocabulary: Subwords,
    keywords: Sequence[str],
    space: Space,
    not_photos: Collection[int] = (),
) -> Index:
    """`tokens` are the scenes' captions, encoded. `not_photos` are places in `scenes`."""
    thing_of, objects = _things(vocabulary, keywords)
    scene_things = np.zeros((len(scenes), MOST_THINGS), np.int16)
    for row, captions in zip(scene_things, tokens, strict=True):
        counts = Counter(thing for caption in captions for thing in thing_of[caption] if thing)
        things = [thing for thing, _ in counts.most_common(MOST_THINGS)]
        row[: len(things)] = things

    uses = Counter(token for captions in tokens for caption in captions for token in caption)
    worded = vocabulary.openers & ~vocabulary.minor
    frequent = [t for t, _ in uses.most_common() if worded[t] and len(vocabulary.plain[t]) > 2]
    hinted = sorted({*frequent[:HINTED_WORDS], *np.flatnonzero(thing_of).tolist()})
    words = np.zeros((len(vocabulary), space.basis.shape[1]), np.float32)
    if hinted:
        words[hinted] = space.words(embed_words([vocabulary.plain[token] for token in hinted]))
    return Index(
        scenes=quantised(space.texts(embed_scenes(scenes))),
        scene_things=scene_things,
        not_photos=np.isin(np.arange(len(scenes)), list(not_photos)),
        words=quantised(words),
        thing_of=thing_of.astype(np.int16),
        objects=np.array(objects),
        keywords=quantised(space.words(embed_words(keywords))),
    )


def _things(vocabulary: Subwords, keywords: Sequence[str]) -> tuple[np.ndarray, list[bool]]:
    """The thing that each token names, and whether each thing is an object class.

    The words for one object class name one thing, as do a keyword and its plural.
    """
    nouns = {keyword.split()[-1].removesuffix("s") for keyword in keywords}
    numbers, objects, thing_of = {"": 0}, [False], np.zeros(len(vocabulary), int)
    for token in np.flatnonzero(vocabulary.openers):
        word = vocabulary.plain[token]
        # Orange is a colour far more often than a fruit.
        classes = named(word) if word != "orange" else set()
        name = min(classes) if classes else word.removesuffix("s")
        if classes or (name in nouns and word != "orange"):
            if name not in numbers:
                numbers[name] = len(numbers)
                objects.append(bool(classes))
            thing_of[token] = numbers[name]
    return thing_of, objects
