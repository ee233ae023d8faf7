"""The writer's images, each with its label, its marked drafts and its part in the recipe."""

import json
import random
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from images import read_records

from capsight.captioning.checked.drafting import tidied

HERE = Path(__file__).parent
# The writer learns the labels of FIRST, then the labels and marks of FIRST and SECOND, and then
# those of THIRD. The verifier is fitted on HELD_OUT, which neither the writer nor the probes have
# seen. VALIDATION is for choosing settings, and fits no weight.
FIRST, SECOND, THIRD, HELD_OUT, VALIDATION = "first", "second", "third", "held out", "validation"
TRAINING, SPARE = (FIRST, SECOND, THIRD), "spare"  # That has no marks yet, and serves the probes.
# That an id begins with.
DIGITS = {FIRST: "45678", SECOND: "0129a", THIRD: "bcd", SPARE: "ef", HELD_OUT: "3"}


@dataclass
class Example:
    id: str
    file: Path
    part: str
    label: dict | None = None
    marks: list[dict] = field(default_factory=list)
    tags: dict[str, bool] = field(default_factory=dict)  # The writer's, and whether each is false.


def read_lines(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def part_of(record):
    by_digit = next(part for part, digits in DIGITS.items() if record["sha256"][0] in digits)
    return HELD_OUT if record["split"] == "val" else by_digit


def read_examples(work, data):
    """`work` holds the images in `files/`, named by their ids, and those of `rendered/`."""
    files = {file.stem: file for file in (work / "files").iterdir()}
    labels = {label["id"]: label for label in read_lines(HERE / "labels.jsonl")}
    examples = [
        Example(name, files[name], part_of(record), labels[name])
        for record in read_records()
        if (name := record["sha256"][:16]) in labels
    ]
    for number, label in enumerate(read_lines(work / "rendered/labels.jsonl")):
        part = ([FIRST] * 3 + [SECOND, SPARE, HELD_OUT] + [FIRST] * 3 + [SECOND] * 2 + [SPARE])[
            number % 12
        ]
        label |= {"details": "", "tags": ""}
        examples.append(
            Example(f"rendered-{number}", work / "rendered" / label["file"], part, label)
        )
    examples += (Example(file.stem, file, VALIDATION) for file in validation_photos(data))
    marks = defaultdict(list)
    for mark in [*read_lines(HERE / "marks.jsonl"), *twins()]:
        marks[mark["id"]].append(mark)
    tags = {row["id"]: row for row in read_lines(HERE / "tags.jsonl")}
    for example in examples:
        example.marks = marks[example.id]
        if row := tags.get(example.id):
            # The label's stand for the true tags of other writers, which ours finds unlikely.
            labelled = filter(None, example.label["tags"].split(", ") if example.label else ())
            example.tags = dict.fromkeys([*labelled, *row["true"]], False)
            example.tags |= dict.fromkeys(row["false"], True)
    return sorted(examples, key=lambda example: example.id)


def shuffled(folder):
    files = sorted(folder.iterdir())
    random.Random(23).shuffle(files)
    return files


def validation_photos(data):
    """None of them is in the test draw, which takes the first of each order."""
    return [*shuffled(data / "wild/subjects/images")[-120:], *shuffled(data / "coco/val")[-60:]]


def twins():
    """Each true sentence, and a false twin for each `[true/false]` in it, as marked drafts."""
    for twin in read_lines(HERE / "twins.jsonl"):
        pieces = re.split(r"\[([^]/]*)/([^]]*)\]", tidied(twin["caption"]).rstrip(". "))
        for slot in [None, *range(2, len(pieces), 3)]:
            # Of each three pieces, the second is the true word and the third the false one.
            chosen = [pieces[slot] if n + 1 == slot else piece for n, piece in enumerate(pieces)]
            chosen[2::3] = [""] * (len(pieces) // 3)
            draft, places = tidied("".join(chosen)), []
            if slot:
                start = len(f"{''.join(chosen[: slot - 1])}x".split()) - 1
                places = list(range(start, start + len(pieces[slot].split())))
            mark = {"id": twin["id"], "author": "twin", "draft": draft, "false": places}
            yield mark | {"cuts": [len(draft.split())], "good": [], "broken": []}
