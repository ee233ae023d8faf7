"""Describe photos, and train small captioners and capsule networks, on a laptop CPU."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from capsight.capsules.network import CapsuleNetwork
    from capsight.captioning.loading import load
    from capsight.captions.classic.model import DecoderRNN, EncoderCNN, clean_sentence
    from capsight.errors import CapsightError

__all__ = ["CapsightError", "CapsuleNetwork", "DecoderRNN", "EncoderCNN", "clean_sentence", "load"]

# Names are imported on first use, because torch takes seconds to import.
_HOMES = {
    "CapsightError": "errors",
    "CapsuleNetwork": "capsules.network",
    "DecoderRNN": "captions.classic.model",
    "EncoderCNN": "captions.classic.model",
    "clean_sentence": "captions.classic.model",
    "load": "captioning.loading",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'capsight' has no attribute {name!r}")
    return getattr(import_module(f"capsight.{_HOMES[name]}"), name)
