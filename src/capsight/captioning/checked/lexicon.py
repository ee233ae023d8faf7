"""Thousands of things with their SigLIP embeddings, and what an image's embedding says of each.

A noun covers several things: "dog" covers every breed. So where the breeds are close, none of them
is likely, and "dog" still is. `recipes/lexicon` builds the tables.

Shapes: N things, D SigLIP's width.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from capsight.vision.embeddings import Floats, unit

LEXICON = "lexicon.json"
LIVING = "organism"
VAGUE, VAGUE_IF_LIVING = 130, 1000  # Things that one name covers.
SHORTLIST = 12  # Things whose names are tried for the subject.


class Tables(BaseModel):
    names: list[str]  # [N] as a caption writes them, the most familiar first
    everyday: int  # So many names, from the first, are familiar to everyone.
    nouns: dict[str, list[int]]  # The things that each covers. Lower case, singular.
    broader: list[str]  # The nouns that a caption may fall back on.
    classes: dict[str, str]  # Noun, Verb, Adjective, adveRb; the most used first.
    plurals: dict[str, str]  # The irregular ones, with their singulars.
    people: list[str]
    image_kinds: dict[str, list[int]]  # The descriptions that each kind of image covers.


class Lexicon:
    def __init__(self, tables: Tables, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.tables, self.priors = tables, arrays["priors"].astype(np.float32)  # [N] logits
        self.things, self.kinds = unit(arrays["things"]), unit(arrays["kinds"])  # Embeddings.
        self.large_things = unit(arrays["large_things"])  # By the large backbone.
        self.people = frozenset(tables.people)
        self._names = frozenset(tables.names)
        self._everyday = frozenset([*tables.names[: tables.everyday], *tables.broader])
        self._living = frozenset(tables.nouns[LIVING])
        self._broader = {noun: frozenset(tables.nouns[noun]) for noun in tables.broader}

    def singular(self, noun: str) -> str:
        """In lower case. The last word of a compound is the one that changes."""
        *first, last = noun.lower().removesuffix("'s").split(" ")
        forms = [self.tables.plurals.get(last, last)]
        if last.endswith("s") and not last.endswith(("ss", "us", "is")):
            forms[:0] = [last[:-2]] if last.endswith("sses") else []
            forms[-1:] = [last[:-1], last.removesuffix("es"), f"{last[:-3]}y", *forms[-1:]]
        nouns = (" ".join([*first, form]) for form in forms)
        return next(filter(self._is_noun, nouns), " ".join([*first, last]))

    def plural(self, noun: str) -> str:
        if re.search(r"(fish|sheep|deer|bison|moose|cattle|[^su]s)$", noun):
            return noun
        for ending, plural in (
            ("goose", "geese"),
            ("mouse", "mice"),
            ("fe", "ves"),
            ("lf", "lves"),
        ):
            if noun.endswith(ending) and not noun.endswith(("ffe", "safe", "mongoose")):
                return noun.removesuffix(ending) + plural
        return re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|x|ch|sh|ato)$", r"\1e", noun)) + "s"

    def is_everyday(self, name: str) -> bool:
        return name in self._everyday

    def is_usable(self, name: str) -> bool:
        """WordNet's own kinds, such as "working dog", are no names that people use."""
        return len(self.covered(name)) <= (12 if " " not in name else 4)

    def is_vague(self, name: str) -> bool:
        """ "A bird on a branch" is a caption, and "a container on a table" hardly is."""
        return len(self.covered(name)) > (VAGUE_IF_LIVING if self.is_living(name) else VAGUE)

    def is_proper(self, word: str) -> bool:
        """Whether its capital is part of a thing's name, as in "Christmas tree" and "TV"."""
        return word in self._names or (word.isupper() and bool(self.covered(word)))

    def covered(self, noun: str) -> list[int]:
        forms = noun.lower(), self.singular(noun)
        return sorted({thing for form in forms for thing in self.tables.nouns.get(form, [])})

    def broader(self, things: Iterable[int]) -> list[str]:
        """The everyday nouns that cover all these things, the narrowest first."""
        wanted = set(things)
        found = [noun for noun, covered in self._broader.items() if wanted and wanted <= covered]
        return sorted(found, key=lambda noun: len(self._broader[noun]))

    def kin(self, thing: int) -> list[str]:
        """The kinds whose members are taken for it. Any animal can be mistaken for another."""
        return self.broader([thing])[: None if thing in self._living else 1]

    def is_a(self, noun: str, *kinds: str) -> bool:
        return bool(set(kinds).intersection(self.broader(self.covered(noun))))

    def is_living(self, noun: str) -> bool:
        covered = self.covered(noun)
        return 2 * len(self._living.intersection(covered)) > len(covered)

    def _is_noun(self, word: str) -> bool:
        return word in self.tables.nouns or "N" in self.tables.classes.get(word, "")


@dataclass(frozen=True)
class Evidence:
    """What SigLIP sees in one image."""

    lexicon: Lexicon
    logits: Floats  # [N]

    @cached_property
    def chances(self) -> Floats:
        """[N] that each thing is the subject."""
        weights = np.exp(self.logits - self.logits.max())
        return weights / weights.sum()

    @cached_property
    def ranking(self) -> NDArray[np.int64]:
        return np.argsort(-self.logits, kind="stable")

    def chance(self, noun: str) -> float:
        return float(self.chances[self.lexicon.covered(noun)].sum())

    def rank(self, noun: str) -> int | None:
        """How many things fit the image better than any that the noun covers. None if unknown."""
        things = self.lexicon.covered(noun)
        return int((self.logits > self.logits[things].max()).sum()) if things else None

    def favouring(self, nouns: Iterable[str], bonus: float) -> "Evidence":
        """With a second witness's word for these nouns."""
        logits = self.logits.copy()
        logits[list({thing for noun in nouns for thing in self.lexicon.covered(noun)})] += bonus
        return Evidence(self.lexicon, logits)

    def names(self) -> list[str]:
        """What the likeliest things may be called, the narrowest first."""
        things, lexicon = self.ranking[:SHORTLIST].tolist(), self.lexicon
        own = (lexicon.tables.names[thing] for thing in things)
        names = [name for name in own if lexicon.is_usable(name)]
        names += (noun for thing in things for noun in lexicon.broader([thing]))
        return sorted(dict.fromkeys(names), key=lambda name: len(lexicon.covered(name)))
