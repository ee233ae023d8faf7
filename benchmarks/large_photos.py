"""Photos a second on 12-megapixel JPEGs, against the same photos at 640 pixels."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import full_size_photos, interleaved

import capsight

COUNT, random = 48, np.random.default_rng(0)
small = [p for p in full_size_photos() if max(Image.open(p).size) == 640][:COUNT]
captioner = capsight.load("quick")
with tempfile.TemporaryDirectory() as folder:
    large = [Path(folder, photo.name) for photo in small]
    grain = random.integers(-7, 8, (3000, 4000, 1), np.int16)  # As a sensor's, which costs bytes.
    for photo, copy in zip(small, large, strict=True):
        pixels = np.asarray(Image.open(photo).convert("RGB").resize((4000, 3000))) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(copy, quality=92)
    megabytes = sum(copy.stat().st_size for copy in large) / COUNT / 1e6
    jobs = {"small": lambda: captioner.caption(small), "large": lambda: captioner.caption(large)}
    times = interleaved(jobs, rounds=2)
print(
    f"640 pixels: {COUNT / times['small']:.1f} a second; 12 megapixels ({megabytes:.1f} MB): "
    f"{COUNT / times['large']:.1f} a second, {times['small'] / times['large']:.0%}"
)
