"""Progress with the time left, on standard error."""

import os
import sys
from typing import NoReturn

from tqdm import tqdm


def progress_bar(label: str, total: int, unit: str, done: int = 0) -> "tqdm[NoReturn]":
    """A bar that only slow jobs show. In a log file it is redrawn twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        leave=False,
        delay=max(1, interval),
        mininterval=interval,
        maxinterval=2 * interval,
        smoothing=0.02,
        disable=os.environ.get("RANK", "0") != "0",
    )
