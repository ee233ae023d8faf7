"""The paper's two made-up data sets, as IDX files."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from capsight.datasets.classes import read_examples
from capsight.datasets.idx import write_idx
from capsight.errors import CapsightError
from capsight.training.capsules.paper.scenes import OVERLAPPING_MARGIN, SHIFTED_MARGIN


def generate(data: Path, out: Path, overlapping: bool, copies: int, seed: int) -> None:
    """Each split is made of its own images, so that none reaches another split."""
    if out.exists() and any(out.iterdir()):
        raise CapsightError(f"{out} is not empty. Choose another --out.")
    random = np.random.default_rng(seed)
    for split, examples in read_examples(data).items():
        if isinstance(examples.images, list) or {len(names) for names in examples.labels} != {1}:
            raise CapsightError(f"{data}: give IDX files with one label an image, such as MNIST.")
        labels = np.array([int(name) for (name,) in examples.labels], np.uint8)
        first = np.tile(np.arange(len(labels)), copies)
        if overlapping:
            second = _partners(labels, first, random)
            one, two = (
                _shifted(examples.images[i], OVERLAPPING_MARGIN, random) for i in (first, second)
            )
            images = one + np.minimum(two, 255 - one)
            targets = np.stack([labels[first], labels[second]], axis=1)
        else:
            images, targets = (
                _shifted(examples.images[first], SHIFTED_MARGIN, random),
                labels[first],
            )
        write_idx(out / f"{split}-labels-idx{targets.ndim}-ubyte", targets)
        write_idx(out / f"{split}-images-idx{images.ndim}-ubyte", images)


def _partners(
    labels: NDArray[np.uint8], first: NDArray[np.int64], random: np.random.Generator
) -> NDArray[np.int64]:
    """For each image, a random one of another class."""
    if len(set(labels)) < 2:
        raise CapsightError("Overlapping images need two classes in every split.")
    second = first.copy()
    while (same := labels[second] == labels[first]).any():
        second[same] = random.integers(len(labels), size=same.sum())
    return second


def _shifted(
    images: NDArray[np.uint8], margin: int, random: np.random.Generator
) -> NDArray[np.uint8]:
    count, height, width, *channels = images.shape
    canvases = np.zeros((count, height + margin, width + margin, *channels), np.uint8)
    corners = random.integers(margin + 1, size=(count, 2))
    for canvas, image, (top, left) in zip(canvases, images, corners, strict=True):
        canvas[top : top + height, left : left + width] = image
    return canvases
