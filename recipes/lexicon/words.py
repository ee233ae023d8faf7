"""The tables that a caption is parsed and checked with: word classes, and what each noun covers."""

import re
from collections import defaultdict

from wordfreq import zipf_frequency
from wordnet import read_senses

from capsight.captioning.checked.lexicon import LIVING

PERSON = 18
LEAST_ZIPF = 2.0  # Of a word whose class is kept.


def word_classes(selection, folder):
    """Each word's classes, the most used first: Noun, Verb, Adjective, adveRb.

    A verb's inflections count as verbs. Nouns stay in the singular.
    """
    uses = defaultdict(dict)
    for part, letter in {"noun": "N", "verb": "V", "adj": "A", "adv": "R"}.items():
        for word, senses in read_senses(folder, part).items():
            count = sum(selection.uses[word, part, n + 1] + 0.3 for n in range(len(senses)))
            for form in _inflections(word) if part == "verb" else [word]:
                uses[form][letter] = max(count, uses[form].get(letter, 0))
    for line in (folder / "verb.exc").read_text().splitlines():
        form, word = line.split()[:2]
        uses[form].setdefault("V", uses[word].get("V", 0))
    for word in [word for word in uses if "N" in uses[word]]:
        for plural in {f"{word}s", f"{word}es"} & uses.keys():
            uses[plural].setdefault("N", uses[word]["N"])
    frequent = (w for w in sorted(uses) if w.isalpha() and zipf_frequency(w, "en") >= LEAST_ZIPF)
    return {w: "".join(sorted(uses[w], key=uses[w].get, reverse=True)) for w in frequent if uses[w]}


def _inflections(verb):
    stem = verb.removesuffix("e")
    third = verb + ("es" if re.search("(s|x|z|ch|sh|o)$", verb) else "s")
    return [verb, third, f"{stem}ed", f"{stem}ing"]


def irregular_plurals(folder):
    pairs = (line.split()[:2] for line in (folder / "noun.exc").read_text().splitlines())
    known = {form: word for form, word in pairs if zipf_frequency(form, "en") >= LEAST_ZIPF}
    return known | {"people": "person", "women": "woman"}


def people(selection):
    """Nouns whose first sense is a kind of person, and not a named one."""
    first = {word: selection.synsets[senses[0]] for word, senses in selection.senses.items()}
    kinds = (
        w for w, synset in first.items() if synset.category == PERSON and not synset.is_instance
    )
    return [word for word in kinds if word.isalpha() and zipf_frequency(word, "en") >= LEAST_ZIPF]


def nouns(selection, things):
    """Each noun's things: those of its main senses, and all that lie under them."""
    under = defaultdict(list)
    for row, thing in enumerate(things):
        for offset in selection.ancestors(thing.offset):
            under[offset].append(row)
    covered = defaultdict(set)
    for offset, rows in under.items():
        for place, lemma in enumerate(selection.synsets[offset].lemmas):
            senses = selection.noun_senses(lemma)
            in_use = place == 0 or selection.tagged(lemma, offset) > 0
            if offset in senses[: 3 if in_use else 1] and len(lemma.split()) <= 3:
                covered[lemma.lower()].update(rows)
    for row, thing in enumerate(things):
        covered[thing.name.lower()].add(row)
    covered[LIVING] = set(under[selection.sense(LIVING)])
    return {noun: sorted(rows) for noun, rows in sorted(covered.items())}
