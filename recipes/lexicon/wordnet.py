"""Reads the nouns of WordNet 3.0, as Debian's `wordnet-base` installs them."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class Synset:
    offset: str
    category: int  # Its lexicographer file: see lexnames(5).
    lemmas: list[str]
    parents: list[str]
    is_instance: bool
    has_usage_label: bool  # Slang, a slur, a trade name and the like.
    gloss: str


def _records(file):
    return (line for line in file.read_text().splitlines() if not line.startswith(" "))


def read_synsets(folder):
    synsets = {}
    for line in _records(folder / "data.noun"):
        record, gloss = line.split(" | ", 1)
        offset, category, _, count, *rest = record.split()
        count = 2 * int(count, 16)
        lemmas = [lemma.replace("_", " ") for lemma in rest[:count:2]]
        pointers = list(zip(*[iter(rest[count + 1 :])] * 4, strict=True))
        symbols = [symbol for symbol, _, _, ends in pointers if ends == "0000"]
        parents = [target for symbol, target, _, _ in pointers if symbol == "@"]
        synsets[offset] = Synset(
            offset, int(category), lemmas, parents, "@i" in symbols, ";u" in symbols, gloss
        )
    return synsets


def read_senses(folder, part="noun"):
    """Each lower-cased word's synsets, the most used first."""
    rows = (line.split() for line in _records(folder / f"index.{part}"))
    return {row[0].replace("_", " "): row[-int(row[2]) :] for row in rows}


def read_uses(folder):
    """How often the tagged corpus has each word, by (word, part of speech, sense number)."""
    uses = Counter()
    for line in _records(folder / "cntlist.rev"):
        key, sense, count = line.split()
        word, place = key.split("%")
        part = {"1": "noun", "2": "verb", "4": "adv"}.get(place[0], "adj")
        uses[word.replace("_", " "), part, int(sense)] += int(count)
    return uses
