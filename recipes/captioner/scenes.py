"""Expands the scene files into groups of captions, each group about one imagined photo.

In a line of a scene file:
    {slot}   a value of slots.txt, the same in all the scene's captions
    <a,b>    a choice for the whole scene, which <> repeats
    (a|b)    a choice for one caption
    [words]  left out of half the captions
"""

import random
import re
from pathlib import Path

HERE = Path(__file__).parent
_SLOT, _SCENE_CHOICE = re.compile(r"\{(\w+)\}"), re.compile(r"<([^<>]+)>")
_CHOICE, _OPTIONAL = re.compile(r"\(([^()]*)\)"), re.compile(r"\[([^][]*)\]")


def lines(path):
    return [line for line in path.read_text().splitlines() if line and not line.startswith("#")]


def lists(name):
    named = (line.split(": ") for line in lines(HERE / name))
    return {key: values.split(", ") for key, values in named}


def keywords():
    words = (word for kind in lists("words.txt").values() for word in kind)
    return list(dict.fromkeys(re.sub(r"^(an?|the) ", "", word) for word in words))


def scenes(file):
    chance, slots, words = random.Random(file.name), lists("slots.txt"), lists("words.txt")
    found = []
    for line in lines(file):
        count, text = line.split(" ", 1)
        kind = count.removeprefix("each:")
        bound = (
            [{"word": w} for w in words[kind]] if kind in words else [{} for _ in range(int(count))]
        )
        found += [_scene(text, values, slots, chance) for values in bound]
    return found


def _scene(text, values, slots, chance):
    def wording(match):
        if match[1] not in values:
            values[match[1]] = chance.choice(slots[match[1]])
        return chance.choice(values[match[1]].split("/"))

    if choice := _SCENE_CHOICE.search(text):
        text = re.sub(r"<[^<>]*>", chance.choice(choice[1].split(",")), text)
    while _SLOT.search(text):
        text = _SLOT.sub(wording, text)
    text = _CHOICE.sub(lambda match: chance.choice(match[1].split("|")), text)
    text = _OPTIONAL.sub(lambda match: chance.choice([match[1], ""]), text)
    text = re.sub(r"\ba (?=[aeio]|u(?!ni))", "an ", " ".join(text.split()))
    return text.split(" ; ")
