"""How often `find` puts the right image first.

usage: python benchmarks/search_quality.py FOLDER [dev|train]

FOLDER gets links to 1,000 Flickr8k photos. The `train` ones chose the settings. No file name or
sidecar tells what an image shows.
"""

import json
import random
import sys
from pathlib import Path

from timing import DATA

import capsight

FLICKR, WILD = DATA / "flickr8k", DATA / "wild"


def labels(group):
    return list(map(json.loads, (WILD / group / "labels.jsonl").read_text().splitlines()))


def report(name, archive, queries):
    firsts = [(archive.search(query, top=1)[0], file) for query, file in queries]
    right = sum(Path(match.path).name == file for match, file in firsts) / len(firsts)
    poor = sum(not match.fits for match, _ in firsts)
    print(f"{name}: {right:.1%} of {len(firsts)}; {poor} called a poor fit", flush=True)


def three_words(seed):
    """Drawn from anywhere in the image, small print too."""
    draw = random.Random(seed)
    for row in labels("text"):
        words = [word for word in dict.fromkeys(row["words"]) if any(map(str.isalnum, word))]
        yield " ".join(draw.sample(words, min(3, len(words)))), row["file"]


def main(folder, split="dev"):
    names = (FLICKR / f"Flickr_8k.{split}Images.txt").read_text().split()
    random.Random(0).shuffle(names)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for link in (Path(folder, name) for name in names[:1000]):
        if not link.exists():
            link.symlink_to(FLICKR / "Flicker8k_Dataset" / link.name)
    texts = WILD / "text/images"
    photos, alone, mixed = map(capsight.Archive, (folder, texts, [folder, texts]))
    for archive in (photos, alone, mixed):
        archive.index()

    queries = list(three_words(seed=split))
    report("three words of the text", alone, queries)
    report("the same, among the photos", mixed, queries)
    lines = (FLICKR / "Flickr8k.token.txt").read_text().splitlines()
    captions = dict(line.split("\t") for line in lines)
    report("English", photos, [(captions[f"{name}#0"], name) for name in names[:1000]])
    for language in ("de", "fr", "zh") if split == "dev" else ():
        rows = (row for row in labels("languages") if language in row)
        report(language, photos, [(row[language], row["file"]) for row in rows])


if __name__ == "__main__":
    main(*sys.argv[1:])
