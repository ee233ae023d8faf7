"""Starts a network from a trained one, whose vocabulary is another."""

import torch

from capsight.captioning.models.network import Network
from capsight.captioning.vocabulary import SPACE, SPECIAL_WORDS, UNKNOWN, Vocabulary

NEW_WORD_BIAS = -1.0


@torch.no_grad()
def warm_start(
    network: Network, vocabulary: Vocabulary, source: Network, known: Vocabulary
) -> None:
    """Copies what fits. A new token starts at the mean of the source's tokens that spell it."""
    own, old = network.state_dict(), {k: v.cpu() for k, v in source.state_dict().items()}
    words, biases = old.pop("decoder.words.weight"), old.pop("decoder.word_bias")
    hint_of = old.pop("hint_of")
    fitting = {k: v for k, v in old.items() if k in own and v.shape == own[k].shape}
    network.load_state_dict(fitting, strict=False)
    for token, piece in enumerate(vocabulary.words):
        same = known.ids.get(piece, known.ids.get(piece.lower()))
        spelling = [] if piece in SPECIAL_WORDS else known.encode(piece.lstrip(SPACE).lower())
        parts = [same] if same is not None else [part for part in spelling if part != UNKNOWN]
        if parts:
            # Some of the random start stays, to tell apart tokens that are spelt alike.
            noise = network.decoder.words.weight[token] * (same is None)
            network.decoder.words.weight[token] = words[parts].mean(0) + noise
        network.decoder.word_bias[token] = NEW_WORD_BIAS if same is None else biases[same]
        if same is not None and "hint_words" in fitting:
            network.hint_of[token] = hint_of[same]
