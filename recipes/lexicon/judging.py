"""Leaves out things whose names are better known as words for a person.

WordNet has "brat" for a sausage and "soldier" for an ant. SigLIP reads the word and not the sense,
so it would choose them for a photo of a person.
"""

import numpy as np

# Those of `set(tables.names) & set(tables.people)` that nobody would take for a thing's name, and
# a few that would insult in any sense.
OF_PEOPLE = set(
    "adult amazon anthropoid baby bard bellwether bishop bogey bombshell brat brit broadcaster "
    "buff butt chap chink chum collector conductor crank creep dandy deadhead denizen developer "
    "dildo dodger doughboy driver dummy eater emperor ensign finder firebug flasher gadfly "
    "glutton governor graduate guard guest guide hack host hulk hunter irregular jackass joker "
    "kid king knave knight knocker lame leader loaner lumberjack man mate maverick monster "
    "mufti mutant mute nag nan neighbor nipper nymph oracle orphan outfitter paddy painter "
    "partisan peacekeeper pinhead pixie poacher porter predator prey proconsul pusher racer "
    "redhead reformer relative rep rounder schoolmaster screamer secretary seeker sharpshooter "
    "sire slasher smoker soldier starlet striker sucker survivor swede tester tinker tormentor "
    "tribune troll trumpeter twin vamp varmint vermin viewer vixen white worker "
    "yearling zombie".split()
)


def without_judging_names(tables, arrays):
    is_kept = np.array([name.lower() not in OF_PEOPLE for name in tables.names])
    new_rows = (np.cumsum(is_kept) - 1).tolist()
    nouns = {
        noun: [new_rows[row] for row in rows if is_kept[row]]
        for noun, rows in tables.nouns.items()
        if noun not in OF_PEOPLE
    }
    changed = {
        "names": [name for name in tables.names if name.lower() not in OF_PEOPLE],
        "everyday": int(is_kept[: tables.everyday].sum()),
        "nouns": {noun: rows for noun, rows in nouns.items() if rows},
    }
    rows = {key: arrays[key][is_kept] for key in ("things", "priors")}
    return tables.model_copy(update=changed), arrays | rows
