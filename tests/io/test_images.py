import os
import struct
import zlib
from io import BytesIO

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps, TiffImagePlugin
from support import sample_photo

from capsight.errors import PhotoError
from capsight.io.images import open_photo

PHOTO = sample_photo()
GREY = PHOTO.convert("L")


def difference(path, expected):
    return np.abs(np.asarray(open_photo(path), int) - np.asarray(expected.convert("RGB"))).mean()


@pytest.mark.parametrize(
    ("image", "form", "expected"),
    [
        *((PHOTO, form, PHOTO) for form in ("PNG", "TIFF", "BMP")),
        (GREY, "PNG", GREY),
        (PHOTO.quantize(), "GIF", PHOTO.quantize()),
        (PHOTO.convert("CMYK"), "TIFF", PHOTO),
        *((Image.fromarray(np.asarray(GREY) * np.uint16(257)), f, GREY) for f in ("PNG", "TIFF")),
        (Image.fromarray(np.asarray(GREY) / np.float32(255)), "TIFF", GREY),
        *((Image.new(m, (4, 4)), "PNG", Image.new("L", (4, 4), 255)) for m in ("RGBA", "LA")),
    ],
)
def test_the_same_pixels_however_they_were_saved(tmp_path, image, form, expected):
    image.save(path := tmp_path / "wrong extension.JPG", form)
    assert difference(path, expected) == 0


@pytest.mark.parametrize("form", ["JPEG", "WEBP", "AVIF", "TIFF", "PNG", "HEIF"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_photos_come_upright(tmp_path, form, orientation):
    pillow_heif.register_heif_opener()
    tagged = PHOTO.copy()
    tagged.getexif()[274] = orientation
    PHOTO.save(tmp_path / "photo", form, exif=tagged.getexif().tobytes(), quality=95)
    assert difference(tmp_path / "photo", ImageOps.exif_transpose(tagged)) < 4


def test_a_raw_file_is_developed_not_taken_for_a_tiff(tmp_path):
    sensor = np.zeros((64, 96), np.uint16)
    sensor[::2, ::2] = 40_000  # Only the red sites are lit.
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags[262], tags[274], tags[33421], tags[33422] = 32803, 6, (2, 2), b"\0\1\1\2"
    tags[50706], tags[50708] = b"\1\4\0\0", "Test"
    Image.fromarray(sensor).save(tmp_path / "photo.DNG", "TIFF", tiffinfo=tags)
    image = open_photo(tmp_path / "photo.DNG")
    red, green, _ = np.asarray(image).mean((0, 1))
    assert image.height > image.width
    assert red > 2 * green


def png_claiming(width, height):
    GREY.save(file := BytesIO(), "PNG")
    content = file.getvalue()
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def half_a_jpeg():
    PHOTO.save(file := BytesIO(), "JPEG")
    return file.getvalue()[:2000]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jpg", b"", "empty"),
        ("a.jpg", b"<html>", "not an image"),
        ("a.jpg", half_a_jpeg(), "truncated"),
        ("a.nef", b"junk", "RAW"),
        ("a.png", png_claiming(20_000, 15_000), "250 megapixels"),
        ("a.png", png_claiming(90_000, 90_000), "250 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_photo_gets_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PhotoError, match=cause):
        open_photo(tmp_path / name)


def test_a_pipe_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(PhotoError, match="not a file"):
        open_photo(tmp_path / "a.jpg")


def test_a_panorama_is_decoded_small(tmp_path):
    Image.new("L", (25_000, 4_000), 90).save(tmp_path / "wide.jpg")
    assert open_photo(tmp_path / "wide.jpg", at_least=336).size == (3125, 500)
