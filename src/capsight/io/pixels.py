"""Samples of any depth and colour mode as 8-bit RGB."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# A mask, and the depths that sensors have. A file states only the width of its container.
_WHITE_LEVELS = [2**bits - 1 for bits in (1, 8, 10, 12, 14, 16)]
_BRIGHTEST_HIGHLIGHT = 32  # Floats that stay below this have 1 for white, not 255.


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip deep greys to white.
        image = Image.fromarray(as_bytes(np.asarray(image)))
    if image.has_transparency_data:
        over, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(over, mask=over)
    return image if image.mode == "RGB" else image.convert("RGB")


def as_bytes(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """Scales by the range that the samples use, so that 10 bits in 16 are not black."""
    samples = np.nan_to_num(samples, posinf=0, neginf=0)
    black, white = _levels(samples)
    scaled = np.subtract(samples, black, dtype=np.result_type(samples, np.float32))
    scaled *= np.float32(255 / (white - black))
    return scaled.round().clip(0, 255).astype(np.uint8)


def _levels(samples: NDArray[Any]) -> tuple[float, float]:
    """The values of black and white."""
    low, peak = float(samples.min()), float(samples.max())
    if low < min(0, -peak / 10) and low < peak:  # Signed data, such as a CT scan.
        return low, peak
    if samples.dtype.kind == "f" and 1 < peak < _BRIGHTEST_HIGHLIGHT:
        return 0, max(1, float(np.percentile(samples, 99)))
    if 255 < peak < 2**14 and not (samples % 257).any():  # A dark photo, widened from 8 bits.
        return 0, _WHITE_LEVELS[-1]
    return 0, next((level for level in _WHITE_LEVELS if peak <= level), peak)


def brightened(high_bytes: Image.Image) -> Image.Image:
    """Pillow keeps the high byte of 16-bit colour, which 10 or 12 bits leave almost black."""
    samples = np.asarray(high_bytes)
    peak = int(samples.max())
    return Image.fromarray(samples * np.uint8(85 if peak < 4 else 17)) if peak < 16 else high_bytes
