"""`caption --xmp` against plain `caption`, as whole commands on fresh copies of the photos."""

import os
import shutil
import statistics
import tempfile
from pathlib import Path

from PIL import Image
from timing import full_size_photos, measured

ROUNDS, LARGE_PHOTOS, LARGE_SIZE = 3, 40, (4000, 3000)


def compare(name, source, scratch):
    def seconds(*flags):
        album = shutil.copytree(source, tempfile.mkdtemp(dir=scratch), dirs_exist_ok=True)
        os.sync()
        return measured("caption", album, *flags)[0]

    rounds = [(seconds(), seconds("--xmp")) for _ in range(ROUNDS)]
    plain, xmp = map(statistics.median, zip(*rounds, strict=True))
    print(f"{name}: {xmp:.1f} s with --xmp against {plain:.1f} s, {xmp / plain:.2f}x")


with tempfile.TemporaryDirectory() as scratch:
    os.environ["CAPSIGHT_DATA"] = scratch
    small, large, photos = Path(scratch, "small"), Path(scratch, "large"), full_size_photos()
    small.mkdir()
    large.mkdir()
    for photo in photos:
        shutil.copyfile(photo, small / photo.name)
    for photo in photos[:LARGE_PHOTOS]:
        Image.open(photo).resize(LARGE_SIZE).save(large / photo.name, quality=98)
    measured("caption", photos[0])  # Fills the cache.
    compare(f"{len(photos)} COCO photos", small, scratch)
    compare(f"{LARGE_PHOTOS} photos of 12 megapixels", large, scratch)
