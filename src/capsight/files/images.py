"""Any photo as upright 8-bit RGB."""

import os
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from capsight.errors import PhotoError

Photo: TypeAlias = str | os.PathLike[str] | Image.Image


def as_photos(photos: Photo | Iterable[Photo]) -> Iterable[Photo]:
    """One path is one photo, not a sequence of letters."""
    return [photos] if isinstance(photos, str | os.PathLike | Image.Image) else photos


def open_photo(photo: Photo, at_least: int | None = None) -> Image.Image:
    """A large JPEG is decoded at a reduced size, which keeps `at_least` pixels on each side."""
    try:
        if isinstance(photo, Image.Image):
            return _as_rgb(ImageOps.exif_transpose(photo))
        with Image.open(photo) as image:
            if at_least:
                image.draft(None, (at_least, at_least))
            return _as_rgb(ImageOps.exif_transpose(image))
    except UnidentifiedImageError as error:
        raise PhotoError("not an image in a known format") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise PhotoError(getattr(error, "strerror", None) or str(error)) from error


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # `convert` would clip 16-bit greys to white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
