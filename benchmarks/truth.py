"""Captions a fixed draw of images with the default model and with its writer alone, for reading.

usage: python benchmarks/truth.py write OUT [first|second]
       python benchmarks/truth.py score OUT

`write` makes A.jsonl, B.jsonl and key.json. `score` needs false.json: {"A": [rows], "B": [rows]}.

Each image's two captions are dealt to A and B at random, so that a reader cannot tell whose is
whose. Rows count from 1. Once its faults have been studied, a draw measures nothing more.
"""

import json
import random
import sys
from pathlib import Path

from timing import DATA

import capsight
from capsight.captioning.checked.drafting import SHORT

SEED, WRITER, TOKENS = 13, "HuggingFaceTB/SmolVLM-500M-Instruct", 40
DRAWS = {
    "first": {
        "wild/subjects/images": slice(120),
        "coco/val": slice(60),
        "wild/web/images": slice(60),
    },
    "second": {"wild/subjects/images": slice(-108, None), "coco/val": slice(-60, None)},
}


def drawn(group, part):
    files = sorted((DATA / group).iterdir())
    random.Random(SEED).shuffle(files)
    return files[part]


def write(out, draw="first"):
    from capsight.training.captioners.teacher import Teacher

    groups = {photo: group for group, part in DRAWS[draw].items() for photo in drawn(group, part)}
    ours = capsight.load().caption(groups)
    plain = Teacher(WRITER, SHORT, TOKENS).label(groups)
    rows, key, dealer = {"A": [], "B": []}, [], random.Random(SEED)
    for result, (photo, unchecked) in zip(ours, plain, strict=True):
        sides = dealer.sample("AB", 2)
        for side, caption in zip(sides, (result.caption, unchecked), strict=True):
            rows[side].append(json.dumps({"path": str(photo), "caption": caption}))
        key.append({"group": groups[photo], "sides": sides, "confidence": result.confidence})
    out.mkdir(parents=True, exist_ok=True)
    for side, lines in rows.items():
        (out / f"{side}.jsonl").write_text("\n".join(lines))
    (out / "key.json").write_text(json.dumps(key))


def score(out):
    key, false = (json.loads((out / f"{name}.json").read_text()) for name in ("key", "false"))
    for number, row in enumerate(key, start=1):
        row["checked"], row["plain"] = (number in false[side] for side in row["sides"])
    ranked, half = sorted(key, key=lambda row: -row["confidence"]), len(key) // 2
    groups = dict.fromkeys(row["group"] for row in key)
    parts = {group: [row for row in key if row["group"] == group] for group in groups}
    parts |= {"the surer half": ranked[:half], "the other half": ranked[half:]}
    for name, rows in parts.items():
        checked, plain, sure = (sum(r[k] for r in rows) for k in ("checked", "plain", "confidence"))
        print(
            f"{name}, {len(rows)} images: {checked} false ({checked / len(rows):.1%}; the "
            f"confidence foretold {1 - sure / len(rows):.1%}), the writer alone {plain}"
        )


if __name__ == "__main__":
    {"write": write, "score": score}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
