"""How far SigLIP and OCR bear out each word of a sentence, whoever wrote it.

Shapes: N words, D and E the widths of the small and the large SigLIP, P probes.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from capsight.captioning.checked.grammar import FUNCTION_WORDS, Words, plain, quoted
from capsight.captioning.checked.observer import PHOTO, Observation
from capsight.runtime.model_folder import ModelConfig, ModelFolder
from capsight.vision.embeddings import Floats, log_odds, unit

WORD_FEATURES = (
    "content quoted unsure_reading no_word photo probed probe probe_fit "
    "thing thing_rank thing_chance living_chance"
).split()


class ProbesConfig(ModelConfig):
    kind: Literal["probes"] = "probes"
    words: list[str]  # [P]


@dataclass(frozen=True)
class Support:
    rows: dict[str, int]  # Each probed word's.
    probes: Floats  # [P, D + E] for the chance that an image's label has the word
    probe_sizes: Floats  # [P, 3] each one's bias, and its mean and spread over images
    stand_in: Floats  # [E, D] gives the large tower's embedding, where that was not asked

    @classmethod
    def load(cls, folder: ModelFolder) -> Self:
        rows = {word: row for row, word in enumerate(folder.config(ProbesConfig).words)}
        return cls(rows, **{key: part.astype("f4") for key, part in folder.weights().items()})

    def of_words(self, seen: Observation, words: Words) -> Floats:
        """[N, WORD_FEATURES]. A feature is 0 where it does not apply."""
        large = unit(np.vecdot(self.stand_in, seen.embedding)) if seen.large is None else seen.large
        image, inside = np.concatenate([seen.embedding, large]), quoted(words)
        nouns = {
            p: words[slice(*span)] for span in seen.lexicon.nouns_in(words) for p in range(*span)
        }
        rows = np.zeros((len(words), len(WORD_FEATURES)), np.float32)
        for place, word in enumerate(map(plain, words)):
            found: dict[str, float] = {"photo": seen.kind == PHOTO}
            if inside[place]:
                read = (block for block in seen.blocks if word in plain(block.text))
                surest = max((block.confidence for block in read), default=0.9)
                found |= {"quoted": 1, "unsure_reading": np.log(1.001 - surest) + 7}
                found |= {"no_word": not (word in FUNCTION_WORDS or seen.lexicon.is_word(word))}
            elif word and word not in FUNCTION_WORDS:
                found |= {"content": 1} | self._probed(image, word)
                found |= _as_thing(seen, nouns[place]) if place in nouns else {}
            rows[place] = [found.get(name, 0) for name in WORD_FEATURES]
        return rows

    def _probed(self, image: Floats, word: str) -> dict[str, float]:
        if (row := self.rows.get(word)) is None:
            return {}
        bias, mean, spread = self.probe_sizes[row]
        chance = self.probes[row] @ image + bias
        fit = np.arcsinh((chance - mean) / spread)
        return {"probed": 1, "probe": np.log(np.clip(chance, 0.01, 1)), "probe_fit": fit}


def _as_thing(seen: Observation, words: Words) -> dict[str, float]:
    """Of one of the lexicon's nouns."""
    noun = " ".join(map(plain, words))
    odds = log_odds(seen.evidence.chance(noun), 1e-4)
    rank, is_living = np.log1p(seen.evidence.rank(noun) or 0), seen.lexicon.is_living(noun)
    return {"thing": 1, "thing_rank": rank, "thing_chance": odds, "living_chance": odds * is_living}
