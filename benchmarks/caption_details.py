"""How true the quick model's keywords are, and its words about people, on `coco/val`.

Both are judged by the references, against the same measure for a person's caption or by chance.
"""

import json
import re

from timing import DATA

import capsight
from capsight.datasets import Request, read_dataset
from capsight.metrics.objects import named

SEXES = {
    "male": r"\b(man|men|boys?|guys?|male|his)\b",
    "female": r"\b(wom[ae]n|girls?|lady|ladies|female|her)\b",
}

records = read_dataset(Request(DATA / "coco")).split("val")
detected = json.loads((DATA / "coco/annotations/objects_val.json").read_text())
results = capsight.load("quick").caption([record.path for record in records], keywords=True)


def is_confirmed(keyword, record):
    text, stem = " ".join(record.captions).lower(), re.sub(r"(ing|e?s)$", "", keyword.split()[-1])
    return bool(
        re.search(rf"\b{stem}", text)
        or named(keyword) & {*named(text), *detected[record.path.name]} - {"person"}
    )


def precision(photos):
    marks = [is_confirmed(k, p) for r, p in zip(results, photos, strict=True) for k in r.keywords]
    return 100 * sum(marks) / len(marks)


def sexes(text):
    return {sex for sex, words in SEXES.items() if re.search(words, text.lower())}


def unsupported(captions):
    """The share of captions with a gendered word, whose sex none of four references gives."""
    pairs = zip(captions, records, strict=True)
    marks = [bool(sexes(c) - sexes(" ".join(r.captions[1:]))) for c, r in pairs if sexes(c)]
    return f"{sum(marks)} of {len(marks)}"


each = sum(len(result.keywords) for result in results) / len(results)
print(
    f"{each:.1f} keywords a photo, {precision(records):.0f}% confirmed, "
    f"{precision(records[::-1]):.0f}% by chance"
)
model, person = (
    unsupported([r.caption for r in results]),
    unsupported([r.captions[0] for r in records]),
)
print(f"gendered words that the references lack: model {model}, a person {person}")
