"""Any photo as upright 8-bit RGB."""

import os
import stat
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from capsight.errors import PhotoError
from capsight.io.discovery import RAW_SUFFIXES
from capsight.io.extras import import_extra

Photo: TypeAlias = str | os.PathLike[str] | Image.Image

MAX_PIXELS = 250_000_000
_TOO_LARGE = f"more than {MAX_PIXELS // 10**6} megapixels; scale it down first"
# Pillow knows many more, and hands one of them (EPS) to another program.
_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000"]
# LibRaw's code for a turn, and EXIF's.
_ORIENTATION_OF_FLIP = {3: 3, 5: 8, 6: 6}


def as_photos(photos: Photo | Iterable[Photo]) -> Iterable[Photo]:
    """One path is one photo, not a sequence of letters."""
    return [photos] if isinstance(photos, str | os.PathLike | Image.Image) else photos


def open_photo(photo: Photo, at_least: int | None = None) -> Image.Image:
    """A large JPEG is decoded at a reduced size, which keeps `at_least` pixels on each side."""
    try:
        if isinstance(photo, Image.Image):
            return _as_rgb(ImageOps.exif_transpose(photo))
        with _open(Path(photo)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise PhotoError(_TOO_LARGE)
            if at_least:
                image.draft(None, (at_least, at_least))
            ImageOps.exif_transpose(image, in_place=True)
            return _as_rgb(image)
    except Image.DecompressionBombError as error:
        raise PhotoError(_TOO_LARGE) from error
    except Exception as error:  # The decoders raise many types on damaged files.
        raise PhotoError(getattr(error, "strerror", None) or str(error) or repr(error)) from error


def _open(path: Path) -> Image.Image:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
        raise PhotoError("not a file")
    if not status.st_size:
        raise PhotoError("the file is empty")
    if path.suffix.lower() in RAW_SUFFIXES:
        return _raw_preview(path)
    try:
        return Image.open(path, formats=_formats())
    except UnidentifiedImageError as error:
        if path.suffix.lower() in (".heic", ".heif", ".hif"):
            import_extra("pillow_heif", "heic", "HEIC")
        raise PhotoError("not an image in a known format") from error


@cache
def _formats() -> list[str]:
    # Pillow's own limit would refuse a 200-megapixel phone's photos.
    Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    if not find_spec("pillow_heif"):
        return _FORMATS
    import_extra("pillow_heif", "heic", "HEIC").register_heif_opener()
    return [*_FORMATS, "HEIF"]


def _raw_preview(path: Path) -> Image.Image:
    """Pillow would take a RAW file for a TIFF, and return its tiny thumbnail."""
    rawpy = import_extra("rawpy", "raw", "camera RAW")
    try:
        with path.open("rb") as file, rawpy.imread(file) as raw:
            try:
                preview = raw.extract_thumb()
            except (rawpy.LibRawNoThumbnailError, rawpy.LibRawUnsupportedThumbnailError):
                return Image.fromarray(raw.postprocess(half_size=True, use_camera_wb=True))
            is_jpeg = preview.format == rawpy.ThumbFormat.JPEG
            image = Image.open(BytesIO(preview.data)) if is_jpeg else Image.fromarray(preview.data)
            orientation = _ORIENTATION_OF_FLIP.get(raw.sizes.flip, 1)
    except rawpy.LibRawError as error:
        raise PhotoError("not a camera RAW file that LibRaw can read") from error
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return image


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip deep greys to white.
        values = np.asarray(image)
        wide = image.mode.startswith("I;16") or values.max() > 255
        white = 65535 if wide else 1 if values.max() <= 1 else 255
        scaled = values * np.float32(255 / white)
        image = Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        over, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(over, mask=over)
    return image if image.mode == "RGB" else image.convert("RGB")
