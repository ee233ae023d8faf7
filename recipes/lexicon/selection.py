"""The rule that chooses the lexicon's things from WordNet. No evaluation label has a say in it.

A synset is a thing if all of this holds:
- It is an animal, artifact, food, natural object or plant. Body parts, places, weather and
  substances count too where the tagged corpus has met them, and so do `SIGNS`. No kind of
  person does.
- It lies under "physical entity", is no named individual, has no usage label (slang, slur, trade
  name), and lies under nothing in `LEFT_OUT`.
- It has a name of up to three words, each in `wordfreq`'s English list, of which it is the first or
  second such sense. Of several, the one that a language model finds most familiar is taken.
- That name is familiar enough for its category. Every animal stays: a missing species is not
  passed over, but mistaken for its nearest relative.
"""

from dataclasses import dataclass
from functools import cache

from wordfreq import zipf_frequency
from wordnet import read_senses, read_synsets, read_uses

ANIMAL, ARTIFACT, BODY, FOOD, PLACE, OBJECT, WEATHER, PLANT, SUBSTANCE = (
    5, 6, 8, 13, 15, 17, 19, 20, 27
)  # fmt: skip
TOPMOST = 3
# The least log probability of a name, for each word of it.
LEAST_FAMILIARITY = {
    ANIMAL: (-99, -99, -99),
    ARTIFACT: (-20, -20.5, -20.5),
    FOOD: (-20, -20.5, -20.5),
    OBJECT: (-16, -17, -17),
    PLANT: (-19, -19, -19),
}
OTHER_FAMILIARITY, LEAST_ZIPF = (-16, -17, -17), 1.5
ONLY_IF_TAGGED, LEAST_USES = (BODY, PLACE, WEATHER, SUBSTANCE), 2
# WordNet files these under communication, though they are things. (word, sense number)
COMMUNICATION, SIGNS = (
    10,
    [("traffic light", 1), ("sign", 2), ("menu", 1), ("crossword", 1), ("magazine", 1)],
)
# What no picture shows, and what would judge or classify the people in one. (word, sense number)
LEFT_OUT = [
    ("drug", 1), ("microorganism", 1), ("hominid", 1), ("cell", 2), ("elementary particle", 1),
    ("reproductive organ", 1), ("internal organ", 1), ("buttocks", 1), ("breast", 2),
    ("body waste", 1), ("chemical", 1), ("chemical element", 1), ("district", 1), ("circuit", 1),
    ("contraceptive", 1), ("whorehouse", 1),
    ("instrument of torture", 1), ("correctional institution", 1),
]  # fmt: skip
# Words that WordNet has in the names of things without a label, and that would insult in a caption.
OFFENSIVE = set(
    "ass bastard bitch booby cock coolie coon darky dick dyke eskimo fag faggot gipsy gypsy harem "
    "hottentot jew jew's jewfish kaffir kafir midget negro nigger oriental pussy retard savage "
    "slave slut spic squaw tit tramp whore".split()
)


@dataclass(frozen=True)
class Thing:
    offset: str
    name: str
    kind: str  # What WordNet files it under.
    category: int
    familiarity: float
    is_later_sense: bool


class Selection:
    def __init__(self, folder):
        self.synsets, self.senses = read_synsets(folder), read_senses(folder)
        self.uses, self.ancestors = read_uses(folder), cache(self._ancestors)
        self._physical = self.sense("physical entity")
        self._signs = {self.sense(*pair) for pair in SIGNS}
        self._left_out = {self.sense(*pair) for pair in LEFT_OUT}

    def sense(self, word, number=1):
        return self.senses[word][number - 1]

    def names(self):
        """All that a thing might be called."""
        visible = filter(self._is_visible, self.synsets)
        return sorted({name for offset in visible for name in self._names(offset)})

    def things(self, familiarity):
        """The most familiar first. `familiarity` has the log probability of each of `names`."""
        visible = filter(self._is_visible, self.synsets)
        found = filter(None, (self._thing(offset, familiarity) for offset in visible))
        return sorted(found, key=lambda thing: (-thing.familiarity, thing.offset))

    def visible_senses(self, word):
        return list(filter(self._is_visible, self.senses[word.lower()]))

    def noun_senses(self, word):
        """With WordNet's topmost kinds, such as "animal", which are no things themselves."""
        senses = self.senses[word.lower()]
        return [s for s in senses if self._is_visible(s) or self.synsets[s].category == TOPMOST]

    def _ancestors(self, offset):
        parents = self.synsets[offset].parents
        return frozenset({offset}.union(*map(self.ancestors, parents)))

    def _is_visible(self, offset):
        synset, above = self.synsets[offset], self.ancestors(offset)
        is_left_out = above & self._left_out and synset.category != FOOD  # Wine is under "drug".
        if synset.is_instance or synset.has_usage_label or is_left_out:
            return False
        if synset.category in ONLY_IF_TAGGED:
            uses = sum(self.tagged(lemma, offset) for lemma in synset.lemmas)
            return self._physical in above and uses >= LEAST_USES
        if synset.category == COMMUNICATION:
            return bool(above & self._signs)
        return self._physical in above and synset.category in LEAST_FAMILIARITY

    def tagged(self, word, offset):
        word = word.lower()
        return self.uses[word, "noun", self.senses[word].index(offset) + 1]

    def _thing(self, offset, familiarity):
        synset, names = self.synsets[offset], self._names(offset)

        def is_later_sense(name):
            return self.senses[name.lower()][0] != offset

        def merit(name):
            """A word's familiarity is mostly that of its first sense: "cairn", not the terrier."""
            is_completed = any(other.startswith(f"{name} ") for other in names)
            doubt = 5 + 20 * is_completed + 4 * (self.visible_senses(name)[0] != offset)
            return familiarity[name] + 2 * (name == synset.lemmas[0]) - doubt * is_later_sense(name)

        if not names or not synset.parents:
            return None
        name = max(names, key=merit)
        least = LEAST_FAMILIARITY.get(synset.category, OTHER_FAMILIARITY)[len(_words(name)) - 1]
        if familiarity[name] < least or (
            is_later_sense(name) and not self._is_distinct(name, synset)
        ):
            return None
        kind = self.synsets[synset.parents[0]].lemmas[0]
        return Thing(offset, name, kind, synset.category, familiarity[name], is_later_sense(name))

    def _is_distinct(self, name, synset):
        """A later sense must be in use, or of another category: a crane is a machine and a bird."""
        first = self.synsets[self.visible_senses(name)[0]]
        categories = {first.category, synset.category}
        apart = len(categories) > 1 and categories != {FOOD, PLANT}
        return first is synset or apart or self.tagged(name, synset.offset) > 0

    def _names(self, offset):
        return [
            name
            for name in self.synsets[offset].lemmas
            if len(words := _words(name)) <= 3
            and len(name) > 1
            and "".join(words).replace("'", "").isalpha()
            and min(zipf_frequency(word, "en") for word in words) >= LEAST_ZIPF
            and offset in self.visible_senses(name)[:2]
            and not OFFENSIVE.intersection(_words(name.lower()))
        ]


def _words(name):
    return name.replace("-", " ").split()
