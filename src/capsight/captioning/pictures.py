"""`capsight explain`: the photo once for each word, lit where the model looked."""

import textwrap

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from capsight.captioning.occlusion import Explanation

COLUMNS, SHOWN_SIZE, DIMMEST = 5, 320, 0.15


def explanation_figure(
    photo: Image.Image, explanation: Explanation, regions: list[NDArray[np.float32]]
) -> Figure:
    photo.thumbnail((SHOWN_SIZE, SHOWN_SIZE))
    panels = [("", np.ones((1, 1), np.float32))]
    panels += zip(explanation.words, explanation.maps, strict=True)
    panels += ((f"capsule {number}", region) for number, region in enumerate(regions, start=1))
    rows, height = -(-len(panels) // COLUMNS), 0.35 + 2 * min(1.5, photo.height / photo.width)
    title = textwrap.wrap(explanation.caption, 100)
    figure = Figure(figsize=(2.1 * COLUMNS, rows * height + 0.3 * len(title)), layout="constrained")
    figure.suptitle("\n".join(title), parse_math=False)
    for place, (label, cells) in enumerate(panels, start=1):
        light = np.asarray(Image.fromarray(cells).resize(photo.size, Image.Resampling.BILINEAR))
        axes = figure.add_subplot(rows, COLUMNS, place)
        axes.imshow(np.asarray(photo) / 255 * (DIMMEST + (1 - DIMMEST) * light[..., None]))
        axes.set_title(label, parse_math=False)
        axes.axis("off")
    return figure
