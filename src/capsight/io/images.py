"""Any photo as upright 8-bit RGB."""

import os
import stat
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from capsight.errors import PhotoError
from capsight.io.discovery import HEIC_SUFFIXES, RAW_SUFFIXES
from capsight.io.extras import import_extra
from capsight.io.pixels import as_bytes, as_rgb, brightened

Photo: TypeAlias = str | os.PathLike[str] | Image.Image

MAX_PIXELS = 250_000_000
_TOO_LARGE = f"more than {MAX_PIXELS // 10**6} megapixels; scale it down first"
# Pillow knows many more, and hands one of them (EPS) to another program.
_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000"]
# LibRaw's code for a turn, and EXIF's.
_ORIENTATION_OF_FLIP = {3: 3, 5: 8, 6: 6}
_SMALLEST_PREVIEW = 400  # On its long side. Less is a thumbnail.
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_END = b"\xff\xd9"
# Arbitrary scan data after each of the eight restart markers.
_JPEG_NOISE = b"".join(bytes([*range(1, 255), 0xFF, 0xD0 + marker]) for marker in range(8))


def as_photos(photos: Photo | Iterable[Photo]) -> Iterable[Photo]:
    """One path is one photo, not a sequence of letters."""
    return [photos] if isinstance(photos, str | os.PathLike | Image.Image) else photos


def open_photo(photo: Photo, at_least: int | None = None) -> Image.Image:
    """A large JPEG is decoded at a reduced size, which keeps `at_least` pixels on each side."""
    try:
        if isinstance(photo, Image.Image):
            return as_rgb(ImageOps.exif_transpose(photo))
        with _open(Path(photo)) as image:
            _check_size(*image.size)
            try:
                return _decode(image, at_least)
            except OSError:
                if image.format in ("JPEG", "MPO") and (ended := _with_end_marker(Path(photo))):
                    return _decode(Image.open(BytesIO(ended)), at_least)
                raise
    except Image.DecompressionBombError as error:
        raise PhotoError(_TOO_LARGE) from error
    except Exception as error:  # The decoders raise many types on damaged files.
        raise PhotoError(getattr(error, "strerror", None) or str(error) or repr(error)) from error


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise PhotoError(_TOO_LARGE)


def _decode(image: Image.Image, at_least: int | None) -> Image.Image:
    if at_least and image.format in ("JPEG", "MPO"):  # A HEIC's draft is its thumbnail.
        image.draft(None, (at_least, at_least))
    tiles = getattr(image, "tile", [])
    is_deep_colour = image.mode == "RGB" and any(";16" in str(tile.args) for tile in tiles)
    # The decoder has turned a JPEG XL upright, unless the file wraps a JPEG.
    if image.format == "JXL" and not getattr(image, "jpeg", False):
        image.info.pop("exif", None)
    ImageOps.exif_transpose(image, in_place=True)
    return brightened(image) if is_deep_colour else as_rgb(image)


def _open(path: Path) -> Image.Image:
    status, suffix = path.stat(), path.suffix.lower()
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
        raise PhotoError("not a file")
    if not status.st_size:
        raise PhotoError("the file is empty")
    if suffix in RAW_SUFFIXES:
        return _raw_preview(path)
    with suppress(UnidentifiedImageError):
        return Image.open(path, formats=_formats())
    with path.open("rb") as file:
        if file.read(4) in _TIFF_SIGNATURES:
            return _deep_tiff(path)
    if suffix in HEIC_SUFFIXES:
        import_extra("pillow_heif", "heic", "HEIC")
    if suffix == ".jxl":
        import_extra("pillow_jxl", "jxl", "JPEG XL")
    raise PhotoError("not an image in a known format")


@cache
def _formats() -> list[str]:
    # Pillow's own limits would refuse a 200-megapixel phone's photos, and the workflows that image
    # generators store in a PNG's text.
    Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
    formats = [*_FORMATS]
    if find_spec("pillow_heif"):
        import_extra("pillow_heif", "heic", "HEIC").register_heif_opener()
        formats.append("HEIF")
    if find_spec("pillow_jxl"):
        import_extra("pillow_jxl", "jxl", "JPEG XL")
        formats.append("JXL")
    return formats


def _with_end_marker(path: Path) -> bytes | None:
    """The JPEG with the end marker that it lacks, or None if it lacks part of the picture too.

    The decoder fills a cut-off picture with grey and reports nothing. But only such a picture
    changes with what follows the cut.
    """
    content = path.read_bytes()
    # An unfinished download may be filled up with zeros.
    content = content[: len(content.rstrip(b"\0")) + 8].removesuffix(b"\xff")
    with suppress(OSError):
        plain, noisy = (
            zlib.crc32(Image.open(BytesIO(content + filler + _JPEG_END)).tobytes())
            for filler in (b"", _JPEG_NOISE)
        )
        if plain == noisy:
            return content + _JPEG_END
    return None


def _deep_tiff(path: Path) -> Image.Image:
    """What Pillow has no mode for, such as float colour and 16-bit grey with alpha."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        if not tiff.pages:
            raise PhotoError("a TIFF that is truncated or damaged")
        page = tiff.pages.first
        _check_size(page.imagewidth, page.imagelength)
        kind = tifffile.PHOTOMETRIC(page.photometric).name
        colours = {"MINISBLACK": 1, "RGB": 3}.get(kind)
        has_alpha = any(page.extrasamples[:1])
        if not colours or page.imagedepth > 1 or page.samplesperpixel > colours + 1:
            raise PhotoError(
                f"a TIFF of {page.samplesperpixel} {kind} channels; save it as grey or RGB"
            )
        planes = page.asarray(squeeze=False)  # [planes, 1, H, W, interleaved channels]
        orientation = page.tags.valueof("Orientation", 1)
    samples = np.concatenate(planes[:, 0], axis=-1)  # [H, W, channels]
    parts = [samples[..., :colours], *([samples[..., colours:]] if has_alpha else [])]
    pixels = np.concatenate([as_bytes(part) for part in parts], axis=-1)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.getexif()[ExifTags.Base.Orientation] = int(orientation)
    return image


def _raw_preview(path: Path) -> Image.Image:
    """Pillow would take a RAW file for a TIFF, and return its tiny thumbnail."""
    rawpy = import_extra("rawpy", "raw", "camera RAW")
    try:
        with path.open("rb") as file, rawpy.imread(file) as raw:
            with suppress(rawpy.LibRawNoThumbnailError, rawpy.LibRawUnsupportedThumbnailError):
                form, data = raw.extract_thumb()
                is_jpeg = form == rawpy.ThumbFormat.JPEG
                image = Image.open(BytesIO(data)) if is_jpeg else Image.fromarray(data)
                orientation = _ORIENTATION_OF_FLIP.get(raw.sizes.flip, 1)
                image.getexif()[ExifTags.Base.Orientation] = orientation
                if max(image.size) >= _SMALLEST_PREVIEW:
                    return image
            return Image.fromarray(raw.postprocess(half_size=True, use_camera_wb=True))
    except rawpy.LibRawError as error:
        raise PhotoError("not a camera RAW file that LibRaw can read") from error
