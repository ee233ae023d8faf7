"""The writer's prompt, which holds the evidence. The adapter was tuned on exactly this wording."""

import numpy as np

from capsight.captioning.checked.observer import PHOTO, Observation
from capsight.vision.embeddings import dots

SHORT = "Write a short caption."
# Any other writer is asked plainly.
OF_STYLES = {
    "alt": "Describe this image in one short sentence, as alt text. Say only what is visible.",
    "detailed": "Describe this image in a paragraph of short sentences: the subject, the setting, "
    "the framing, the angle, the light, the medium, and any watermark. Say only what is visible.",
    "tags": "List up to 20 short tags for this image, parted by commas: things, actions, colours, "
    "the setting, the framing, the light and the medium. Answer with the list alone.",
}
SURE, LIKELY = 0.7, 0.35  # The least chances of the names in these lines.
HEADING = 0.85  # A block is marked as one if its type has this share of the largest's size.


def prompt_of(seen: Observation, context: str = "") -> str:
    sure, likely = names_above(seen, SURE)[:2], names_above(seen, LIKELY)
    likely = [name for name in likely if seen.evidence.chance(name) < SURE][:2]
    likeliest = (seen.lexicon.tables.names[thing] for thing in seen.evidence.ranking[:3])
    maybe = [name for name in likeliest if name not in sure + likely] if seen.kind == PHOTO else []
    largest = max((block.size for block in seen.blocks), default=0)
    blocks = ("# " * (block.size >= HEADING * largest) + block.text for block in seen.blocks)
    lines = {
        "Kind": ", ".join(dict.fromkeys([seen.kind, _narrow_kind(seen)])),
        "Sure": ", ".join(sure),
        "Likely": ", ".join(likely),
        "Maybe": ", ".join(maybe),
        "Text": "\n".join(blocks),
        "Context": context,
    }
    return "".join(f"{key}: {value}\n" for key, value in lines.items() if value) + SHORT


def names_above(seen: Observation, least: float) -> list[str]:
    """What the subject may be called with at least this chance, the narrowest name first."""
    names = (name for name in seen.evidence.names if not seen.lexicon.is_vague(name))
    return [name for name in names if seen.evidence.chance(name) >= least]


def _narrow_kind(seen: Observation) -> str:
    """Such as "bar chart", by the lexicon's descriptions."""
    if seen.kind == PHOTO:
        return PHOTO
    best = int(np.argmax(dots(seen.embedding[None], seen.lexicon.kinds)))
    covered = seen.lexicon.tables.image_kinds
    return min((kind for kind in covered if best in covered[kind]), key=lambda k: len(covered[k]))
