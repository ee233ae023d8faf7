"""Starts a network from a trained one, whose vocabulary is another."""

import torch

from capsight.captions.transformer.network import Architecture, Network
from capsight.captions.transformer.runtime import Transformer
from capsight.inference.vocabulary import SPACE, SPECIAL_WORDS, UNKNOWN, Subwords

NEW_WORD_BIAS = -1.0


@torch.no_grad()
def warm_network(source: Transformer, sizes: Architecture, vocabulary: Subwords) -> Network:
    """A new token starts at the mean of the source's tokens that spell it, if any do."""
    network, known = Network(sizes, len(vocabulary)), source.vocabulary
    old = source.network.state_dict()
    words, biases = old.pop("decoder.words.weight").cpu(), old.pop("decoder.word_bias").cpu()
    network.load_state_dict(old, strict=False)
    for token, piece in enumerate(vocabulary.words):
        same = known.ids.get(piece, known.ids.get(piece.lower()))
        spelling = [] if piece in SPECIAL_WORDS else known.encode(piece.lstrip(SPACE).lower())
        parts = [same] if same is not None else [part for part in spelling if part != UNKNOWN]
        if parts:
            # Some of the random start stays, to tell apart tokens that are spelt alike.
            noise = network.decoder.words.weight[token] * (same is None)
            network.decoder.words.weight[token] = words[parts].mean(0) + noise
        network.decoder.word_bias[token] = NEW_WORD_BIAS if same is None else biases[same]
    return network
