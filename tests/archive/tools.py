"""Writes as `apply` and `caption` do, with no model, and reads back with exiftool."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from PIL import Image
from support import capsight

from capsight.archive.destinations import Destinations
from capsight.archive.record import open_record
from capsight.archive.words import Words
from capsight.archive.xmp.destination import Xmp

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
CAPTION = 'A <b>cat</b> & "a" café.'


def picture(seed=0, mode="RGB"):
    return Image.effect_mandelbrot((41, 30), (-2, -1, 1 + seed, 1), 30).convert(mode)


def apply(photos, *flags, caption=CAPTION, **more):
    photos = photos if isinstance(photos, list) else [photos]
    rows = (json.dumps({"path": str(photo), "caption": caption, **more}) for photo in photos)
    with tempfile.TemporaryDirectory() as folder:
        (results := Path(folder, "results.jsonl")).write_text("\n".join(rows))
        return capsight("apply", results, *flags)


def model_writes(photo, caption=CAPTION, keywords=None, **options):
    """Returns whether the photo was wanted."""
    with open_record() as record:
        xmp = Xmp(adds_keywords=keywords is not None, **options)
        destinations = Destinations([xmp], [photo], record)
        if wanted := destinations.any_wants(photo):
            destinations.write(photo, Words(caption, keywords))
    return wanted


def state(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {f.relative_to(folder): (f.read_bytes(), f.stat().st_mtime_ns) for f in files}


def exiftool(*arguments):
    return subprocess.run(["exiftool", *arguments], capture_output=True, check=True).stdout


def edit(file, *assignments):
    exiftool("-overwrite_original", *assignments, file)


def tags(file):
    [found] = json.loads(exiftool("-j", "-G", "--File:all", "--Composite:all", file))
    return found
