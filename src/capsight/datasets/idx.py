"""MNIST's IDX files of unsigned bytes, plain or gzipped."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray

from capsight.errors import CapsightError
from capsight.io.atomic import write_atomically

MAGIC = b"\0\0\x08"


def read_idx(path: Path) -> NDArray[np.uint8]:
    remedy = "Download or copy it again."
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic, rank = struct.unpack(">3sB", file.read(4))
            if magic != MAGIC or not 1 <= rank <= 4:
                raise CapsightError(f"{path} is no IDX file of unsigned bytes. {remedy}")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            if (size := math.prod(shape)) > psutil.virtual_memory().available // 2:
                raise CapsightError(f"{path} declares {size:,} bytes, too many for memory.")
            content = file.read(size)
    except (EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise CapsightError(f"{path} is truncated or damaged. {remedy}") from error
    if len(content) < size:
        raise CapsightError(f"{path} is truncated: {len(content):,} of {size:,} bytes. {remedy}")
    return np.frombuffer(content, np.uint8).reshape(shape)


def write_idx(path: Path, array: NDArray[np.uint8]) -> None:
    header = MAGIC + struct.pack(f">B{array.ndim}I", array.ndim, *array.shape)
    write_atomically(path, header + array.tobytes())
