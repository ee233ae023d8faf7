"""Builds what grounds a decoder in SigLIP's space: the scenes, the things and the hinted words.

`tokens` are always the scenes' captions, encoded.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from capsight.captioning.retrieval import Datastore, Projection, SceneIndex, Things
from capsight.captioning.vocabulary import Subwords
from capsight.metrics.objects import named
from capsight.vision.embeddings import Floats, quantised, unit
from capsight.vision.texts import embed_texts, embed_words

Tokens = Sequence[Sequence[list[int]]]
HINTED_WORDS = 2500  # Besides the things, the most frequent words get an embedding.
MOST_THINGS = 16  # Of one scene.
PROBE_STEPS, PROBE_NOISE = 800, 1.2  # The noise is in lengths of an embedding.


def embed_scenes(scenes: Sequence[Sequence[str]]) -> Floats:
    """A scene's captions are read as one text, which finds its photo far more often than one
    caption does, at the same cost."""
    return embed_texts([" ".join(captions) for captions in scenes])


def build_datastore(
    scenes: Sequence[Sequence[str]],
    tokens: Tokens,
    vocabulary: Subwords,
    keywords: list[str],
    keyword_vectors: NDArray[np.int8],
    projection: Projection,
    not_photos: Collection[int] = (),
) -> Datastore:
    """`keyword_vectors` are quantised, and projected. `not_photos` are places in `scenes`."""
    things, vectors = _things(tokens, vocabulary, keywords), projection.texts(embed_scenes(scenes))
    scene_things = np.zeros((len(scenes), MOST_THINGS), np.int16)
    for row, captions in zip(scene_things, tokens, strict=True):
        counts = Counter(t for caption in captions for t in things.named_by(caption).tolist() if t)
        frequent = [thing for thing, _ in counts.most_common(MOST_THINGS)]
        row[: len(frequent)] = frequent
    index = SceneIndex.of(
        vectors,
        [vocabulary.scored_run(captions) for captions in tokens],
        scene_things=scene_things,
        not_photos=np.isin(np.arange(len(scenes)), list(not_photos)),
        probe=_fit_probe(unit(quantised(vectors)), scene_things, len(things.objects)),
        keywords=keyword_vectors,
    )
    return Datastore(projection, index, things, keywords)


def hint_table(
    tokens: Tokens, vocabulary: Subwords, datastore: Datastore
) -> dict[str, torch.Tensor]:
    """A `Network`'s two buffers."""
    uses = Counter(token for captions in tokens for caption in captions for token in caption)
    worded = vocabulary.openers & ~vocabulary.minor
    frequent = [t for t, _ in uses.most_common() if worded[t] and len(vocabulary.plain[t]) > 2]
    hinted = sorted({*frequent[:HINTED_WORDS], *np.flatnonzero(datastore.things.of_token).tolist()})
    words = np.zeros((1 + len(hinted), datastore.projection.basis.shape[1]), np.float32)
    if hinted:
        words[1:] = datastore.projection.words(embed_words([vocabulary.plain[t] for t in hinted]))
    hint_of = torch.zeros(len(vocabulary), dtype=torch.int32)
    hint_of[hinted] = torch.arange(1, len(words), dtype=torch.int32)
    return {"hint_of": hint_of, "hint_words": torch.tensor(quantised(words))}


def _things(tokens: Tokens, vocabulary: Subwords, keywords: Sequence[str]) -> Things:
    """The words for one object class name one thing, as do a keyword and its plural."""
    nouns = {keyword.split()[-1].removesuffix("s") for keyword in keywords}
    numbers = {("", False): 0}  # By name, and whether it is an object class.

    def number(name: str, is_object: bool) -> int:
        return numbers.setdefault((name, is_object), len(numbers))

    of_token, plain = np.zeros(len(vocabulary), np.int16), vocabulary.plain
    for token in np.flatnonzero(vocabulary.openers):
        if plain[token] == "orange":  # A colour, far more often than a fruit.
            continue
        if classes := named(plain[token]):
            of_token[token] = number(min(classes), True)
        elif (noun := plain[token].removesuffix("s")) in nouns:
            of_token[token] = number(noun, False)

    pairs = []
    for a, b in sorted({pair for scene in tokens for one in scene for pair in pairwise(one)}):
        together = named(f"{plain[a]} {plain[b]}") if vocabulary.openers[[a, b]].all() else set()
        if len(together) == 1 and together != named(plain[a]) | named(plain[b]):
            pairs.append((a, b, number(min(together), True)))
    objects = np.array([is_object for _, is_object in numbers])
    return Things(of_token, np.array(pairs, np.int32).reshape(-1, 3), objects)


def _fit_probe(scenes: Floats, scene_things: NDArray[np.int16], things: int) -> Floats:
    """Logistic regression from a scene's noisy embedding to the things that its captions name."""
    gain, width, random = 10, scenes.shape[1], torch.Generator().manual_seed(0)
    vectors, present = torch.tensor(scenes), torch.tensor(scene_things).long()
    weight = torch.zeros(things, width, requires_grad=True)
    bias = torch.full((things,), -4.0, requires_grad=True)
    optimizer = torch.optim.Adam([weight, bias])
    for step in range(PROBE_STEPS):
        batch = torch.randint(len(vectors), (512,), generator=random)
        noise = torch.randn(len(batch), width, generator=random) * PROBE_NOISE / width**0.5
        logits = gain * (vectors[batch] + noise) @ weight.T + bias
        targets = torch.zeros_like(logits).scatter_(1, present[batch], 1)
        optimizer.param_groups[0]["lr"] = 0.03 * (1 - step / PROBE_STEPS)
        optimizer.zero_grad()
        (torch.nn.functional.binary_cross_entropy_with_logits(logits, targets) * things).backward()
        optimizer.step()
    return torch.column_stack([gain * weight, bias]).detach().half().numpy()
