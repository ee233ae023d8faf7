"""Where a captioner looked for each word: the regions that it cannot do without.

Attention would not tell. Most of what these decoders know comes through the whole photo's
embedding, which has no place, so parts of the photo are hidden instead. That works for any model.

Shapes: W words, G grid cells a side, K hidings.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from capsight.captioning.pipeline import Pipeline
from capsight.inference.preprocessing import Pixels
from capsight.inference.vocabulary import START, Vocabulary
from capsight.metrics.tokenizer import tokenize

GRID, WINDOW = 7, 3  # A backbone sees past a smaller hole.
# A word that loses less than this, in log probability, is shaded faintly.
CLEAR_LOSS = 0.3


@dataclass(frozen=True)
class Explanation:
    caption: str
    words: list[str]
    maps: NDArray[np.float32]  # [W, G, G] from 0 to 1


def explain(pipeline: Pipeline, pixels: Pixels) -> Explanation:
    """`pixels` are [H, W, 3], preprocessed for this pipeline."""
    [described] = pipeline.writer.describe(pipeline.encoder(pixels[None]), pipeline.options())
    hidden = np.zeros((1 + (GRID - WINDOW + 1) ** 2, GRID, GRID), bool)  # The first hides nothing.
    for cells, (top, left) in zip(
        hidden[1:], product(range(GRID - WINDOW + 1), repeat=2), strict=True
    ):
        cells[top : top + WINDOW, left : left + WINDOW] = True
    words, scores = word_scores(pipeline, pixels, described.caption, hidden)
    losses = np.einsum("kw,kyx->wyx", scores[0] - scores, hidden / hidden.sum(0))
    losses = losses - losses.min((1, 2), keepdims=True)
    maps = losses / np.maximum(CLEAR_LOSS, losses.max((1, 2), keepdims=True))
    return Explanation(described.caption, words, maps.astype(np.float32))


def word_scores(
    pipeline: Pipeline, pixels: Pixels, caption: str, hidden: NDArray[np.bool_]
) -> tuple[list[str], NDArray[np.float32]]:
    """The caption's words, and their [K, W] log probabilities with the [K, G, G] cells hidden."""
    cell_of = np.arange(len(pixels)) * GRID // len(pixels)
    covered = hidden[:, cell_of][:, :, cell_of, None]
    images = np.where(covered, pixels.mean((0, 1)).astype(np.uint8), pixels)
    vocabulary = pipeline.writer.vocabulary
    decoding, tokens = (
        pipeline.writer.decoding(pipeline.encoder(images)),
        vocabulary.encode(caption),
    )
    steps = [
        decoding.step(np.full(len(images), previous))[:, token]
        for previous, token in zip([START, *tokens], tokens, strict=False)
    ]
    words = _words(tokens, vocabulary)
    texts = ["".join(vocabulary.plain[tokens[place]] for place in word) for word in words]
    return texts, np.column_stack([np.sum([steps[place] for place in word], 0) for word in words])


def _words(tokens: list[int], vocabulary: Vocabulary) -> list[list[int]]:
    """The places of each word's tokens. In a script without spaces, each token stands alone."""
    words: list[list[int]] = []
    for place, token in enumerate(tokens):
        piece, before = vocabulary.plain[token], vocabulary.plain[tokens[place - 1]]
        if not tokenize(piece):
            continue
        joins = not vocabulary.openers[token] and len(tokenize(before[-1:] + piece[0])) == 1
        if words and words[-1][-1] == place - 1 and joins:
            words[-1].append(place)
        else:
            words.append([place])
    return words or [list(range(len(tokens)))]
