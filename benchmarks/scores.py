"""Capsight's scores and their speed, against pycocoevalcap's (which needs Java)."""

import json
import time
from collections import defaultdict

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from timing import DATA

from capsight.metrics.scores import Scorer


def published(captions, references):
    ours, theirs = (
        PTBTokenizer().tokenize(
            {i: [{"caption": c} for c in group] for i, group in enumerate(side)}
        )
        for side in ([[caption] for caption in captions], references)
    )
    bleu = Bleu(4).compute_score(theirs, ours, verbose=0)[0]
    return [100 * v for v in (*bleu, *(m().compute_score(theirs, ours)[0] for m in (Rouge, Cider)))]


def compare(name, captions, references):
    start = time.perf_counter()
    ours = Scorer(references)(captions).totals()
    middle = time.perf_counter()
    theirs = published(captions, references)
    speed = (time.perf_counter() - middle) / (middle - start)
    gap = max(abs(a - b) for a, b in zip(ours.values(), theirs, strict=True))
    print(f"{name}: CIDEr {ours['cider']:.2f}, largest difference {gap:.5f}, {speed:.1f}x as fast")


folder, people = DATA / "coco/annotations", defaultdict(list)
for note in json.loads((folder / "captions_without_photos.json").read_text())["annotations"]:
    people[note["image_id"]].append(note["caption"])
results = json.loads((folder / "results_example.json").read_text())
photos = [people[result["image_id"]] for result in results]
compare("results_example.json", [result["caption"] for result in results], photos)
compare("one person against four", [p[0] for p in photos], [p[1:] for p in photos])
