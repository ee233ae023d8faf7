"""The built-in digit model on MNIST digits drawn as photos of paper, against the originals."""

import numpy as np
from PIL import Image
from timing import DATA

import capsight
from capsight.datasets.classes import choose_split
from capsight.runtime.model_folder import BUILT_IN

COUNT, random = 500, np.random.default_rng(0)


def on_paper(digit):
    """Dark ink, at any size and place, on unevenly lit and grainy paper."""
    side = int(random.integers(40, 300))
    page = Image.new("L", tuple(int(side * random.uniform(1, 3)) for _ in "xy"))
    corner = tuple(int(random.integers(length - side + 1)) for length in page.size)
    page.paste(digit.resize((side, side)), corner)
    light = np.linspace(*random.uniform(150, 255, 2), page.width)
    shaded = light * (1 - 0.75 * np.asarray(page) / 255) + random.normal(0, 4, page.size[::-1])
    return Image.fromarray(shaded.clip(0, 255).astype(np.uint8))


examples = choose_split(DATA / "mnist", "test").select(range(COUNT))
model = capsight.load(BUILT_IN / "digits")
for name, images in (
    ("originals", examples.photos()),
    ("on paper", map(on_paper, examples.photos())),
):
    results = zip(model.predict(images), examples.labels, strict=True)
    print(f"{name}: {sum((r.label,) != labels for r, labels in results)} of {COUNT} wrong")
