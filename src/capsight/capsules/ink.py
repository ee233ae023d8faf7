"""A handwritten character, as people supply it, in the form that MNIST has.

That is light ink on black, with strokes an eighth of its height, fitted into the middle 20 of 28
pixels and centred on its centre of mass.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from capsight.errors import PhotoError

WORKING_SIZE = 640
BOX_SHARE, STROKE_SHARE = 20 / 28, 1 / 8
LEAST_CONTRAST = 0.1
SPECK_SHARE = 0.15  # A blot smaller than this share of the largest is no part of the character.


def is_centred_ink(images: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which grey images [B, size, size] already have that form."""
    size = images.shape[1]
    mass = images.sum((1, 2)) + 1e-9
    centres = np.stack([images.sum(axis) @ np.arange(size) / mass for axis in (1, 2)])
    border = np.concatenate([images[:, [0, -1]], images[:, :, [0, -1]].transpose(0, 2, 1)], axis=1)
    inked = images > 0
    extent = np.maximum(inked.any(1).sum(1), inked.any(2).sum(1)) / size
    return np.asarray(
        (np.abs(centres - size / 2) < 0.6).all(0)
        & (np.median(border, axis=(1, 2)) == 0)
        & (np.abs(extent - BOX_SHARE) < 0.1)
    )


def centre_ink(grey: Image.Image, size: int) -> NDArray[np.uint8]:
    """[size, size]"""
    from scipy import ndimage

    if grey.size == (size, size):
        for image in (np.asarray(grey), 255 - np.asarray(grey)):
            if is_centred_ink(image[None])[0]:
                return image
    scale = min(4, WORKING_SIZE / max(grey.size))
    working = (max(1, round(grey.width * scale)), max(1, round(grey.height * scale)))
    ink = _crop_to_character(_ink_of(np.asarray(grey.resize(working)) / np.float32(255)))

    strokes = ink > 0.5
    outline = (strokes & ~ndimage.binary_erosion(strokes)).sum()
    lacking = round(STROKE_SHARE * max(ink.shape) - 2 * strokes.sum() / outline)
    if lacking > max(ink.shape) / 25:  # A thin pen would all but vanish at 20 pixels.
        distance = ndimage.distance_transform_edt(~np.pad(strokes, lacking // 2))
        ink = (distance <= lacking / 2).astype(np.float32)

    shrink = size * BOX_SHARE / max(ink.shape)
    height, width = (max(1, round(side * shrink)) for side in ink.shape)
    small = Image.fromarray((255 * ink).astype(np.uint8)).resize((width, height))
    row, column = ndimage.center_of_mass(np.asarray(small) + 1e-6)
    canvas = Image.new("L", (size, size))
    canvas.paste(small, (round(size / 2 - column), round(size / 2 - row)))
    return np.asarray(canvas)


def _ink_of(grey: NDArray[np.float32]) -> NDArray[np.float32]:
    """From 0 for paper, however it is lit, to 1 for ink, whether dark or light."""
    from scipy import ndimage

    reach = max(3, max(grey.shape) // 3)
    # Ink is the rarer shade, so it lies further from its surroundings than the paper does.
    if ((grey - ndimage.uniform_filter(grey, 2 * reach)) ** 3).sum() > 0:
        grey = 1 - grey
    # A closing wipes out the strokes, and leaves the paper with its shadows.
    ink = ndimage.gaussian_filter(ndimage.grey_closing(grey, reach) - grey, 0.7)
    if ink.max() < LEAST_CONTRAST:
        raise PhotoError("blank: no ink stands out from the background")
    strong = np.percentile(ink[ink > ink.max() / 2], 60)
    return np.asarray(((ink / strong - 0.25) / 0.65).clip(0, 1), np.float32)


def _crop_to_character(ink: NDArray[np.float32]) -> NDArray[np.float32]:
    from scipy import ndimage

    blots, _ = ndimage.label(ndimage.maximum_filter(ink > 0.4, max(ink.shape) // 50 + 1))
    masses = np.bincount(blots.ravel(), ink.ravel())
    masses[0] = 0
    ink = ink * (masses >= SPECK_SHARE * masses.max())[blots]
    [box] = ndimage.find_objects((ink > 0.3).astype(int))
    return np.asarray(ink[box])
