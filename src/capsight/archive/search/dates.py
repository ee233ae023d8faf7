"""Times as the camera's clock showed them: seconds since 1970, with no time zone."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from typing import TypeAlias

from capsight.errors import CapsightError

Day: TypeAlias = str | date
_EPOCH = datetime(1970, 1, 1)
_WRITTEN = re.compile(
    r"(\d{4})(?:[-:/.](\d\d?)(?:[-:/.](\d\d?)(?:[ T](\d\d):(\d\d)(?::(\d\d))?)?)?)?"
)
# As phones, messengers and screenshot tools name their files.
_IN_NAME = re.compile(r"(?<![^\W_])((?:19|20)\d\d)([-_.]?)([01]\d)\2([0-3]\d)(?![^\W_])")


def limit(day: Day) -> int:
    """A year, a month or a day stands for its first moment."""
    text = f"{day:%Y-%m-%d %H:%M:%S}" if isinstance(day, date) else str(day).strip()
    if (match := _WRITTEN.fullmatch(text)) and (seconds := _seconds(match.groups())) is not None:
        return seconds
    raise CapsightError(f"{day!r} is no date. Write it as 2019, 2019-07 or 2019-07-04.")


def capture_time(written: Iterable[str]) -> int | None:
    """The first valid one. A camera whose clock was never set writes zeros or blanks."""
    times = (_seconds(match.groups()) for text in written if (match := _WRITTEN.match(text)))
    return next((time for time in times if time is not None), None)


def file_time(name: str, modified: float) -> int:
    """For a photo that holds no capture time: the day in its name, or else its last change."""
    match = _IN_NAME.search(name)
    if match and (named := _seconds(match.group(1, 3, 4))) is not None:
        return named
    return int((datetime.fromtimestamp(modified) - _EPOCH).total_seconds())


def _seconds(parts: Iterable[str | None]) -> int | None:
    given = [int(part) for part in parts if part]
    year, month, day, hour, minute, second = [*given, *(1, 1, 1, 0, 0, 0)[len(given) :]]
    with suppress(ValueError):
        return int((datetime(year, month, day, hour, minute, second) - _EPOCH).total_seconds())
    return None
