"""The chance that one claim is true. The constants follow model-labelled validation captions."""

import math

# A person is nearly always there, but SigLIP can check little of who they are and what they do.
OF_PERSON = 0.85
OF_UNSEEN_NAME = 0.6  # The writer's subject, where SigLIP sees neither it nor anything else.
OF_NO_CONTENT = 0.3  # "An image." is true, and of no use to anyone.
OF_LITTLE_CONTENT = 0.6  # "A woman." and "A machine." tell few images apart.


def of_written_name(share: float) -> float:
    """The writer's own word, from its share of SigLIP's belief. A photo shows several things."""
    return 0.82 + 0.16 * share**0.5


def of_proposed_name(share: float) -> float:
    """A name that SigLIP alone gave."""
    return 0.3 + 0.67 * share**2


def of_detail(support: float, is_seen: bool, is_place: bool) -> float:
    odds = 1.8 + 0.2 * min(support, 3) + 0.7 * is_seen + 1.0 * is_place
    return 1 / (1 + math.exp(-odds))


def of_kind(share: float) -> float:
    """Kinds of graphic overlap, so a rival's share seldom makes this one false."""
    return share**0.4


def of_quotation(confidence: float) -> float:
    """Even sure letters can be of a word that the edge cuts off, or of two lines run together."""
    return 0.96 * confidence
