"""How many altered copies `duplicates` finds, and what else it groups.

usage: python benchmarks/duplicates.py FOLDER [SEED]

FOLDER is filled with photos and graphics, some with a copy of each kind. Seed 0 chose the limits.
"""

import random
import shutil
import sys
from collections import Counter
from pathlib import Path

from PIL import Image, ImageEnhance
from timing import DATA, full_size_photos

import capsight


def cropped(image, left, top, share):
    width, height = image.size
    box = left * width, top * height, (left + share) * width, (top + share) * height
    return image.crop(box)


KINDS = {
    "half size": lambda image: image.reduce(2),
    "160 pixels": lambda image: image.resize(
        [round(160 * s / max(image.size)) for s in image.size]
    ),
    "quality 20": lambda image: image,
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "cropped": lambda image: cropped(image, 0.05, 0.05, 0.9),
    "camera moved": lambda image: cropped(image.rotate(2, Image.BICUBIC), 0.07, 0.03, 0.9),
}


def fill(folder, seed):
    graphics = sorted(
        [*(DATA / "wild/text/images").iterdir(), *(DATA / "wild/web/images").iterdir()]
    )
    photos, draw = full_size_photos(), random.Random(seed)
    folder.mkdir(parents=True)
    for file in photos + graphics:
        shutil.copy(file, folder)
    for file in draw.sample(photos, 25) + draw.sample(sorted(folder.glob("??????????.jpg")), 10):
        for kind, alter in KINDS.items():
            copy = alter(Image.open(file).convert("RGB"))
            copy.save(folder / f"{file.stem}~{kind}.jpg", quality=20 if "quality" in kind else 85)


def main(folder, seed="1"):
    if not (folder := Path(folder)).exists():
        fill(folder, int(seed))
    found, mixed = Counter(), []
    for group in capsight.Archive(folder).duplicates():
        names = [Path(path).stem.partition("~") for path in group]
        originals = {name for name, _, kind in names if not kind}
        found.update(kind for name, _, kind in names if kind and name in originals)
        if len({name for name, _, _ in names}) > 1:
            mixed.append(sorted({name for name, _, _ in names}))
    for kind in KINDS:
        print(f"{kind}: {found[kind]} of {len(list(folder.glob(f'*~{kind}.jpg')))}")
    print(f"{len(mixed)} groups hold different files of the data, to be looked at: {mixed}")


if __name__ == "__main__":
    main(*sys.argv[1:])
