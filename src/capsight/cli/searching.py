"""What `find`, `index` and `duplicates` share."""

import logging
import os
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from capsight.cli.results import with_standard_input
from capsight.errors import CapsightError

if TYPE_CHECKING:
    from capsight.archive.search import Archive

log = logging.getLogger(__name__)

Form = Annotated[Literal["text", "jsonl", "csv"], Option("--format", help="Of the results.")]
MOST_ERRORS = 10  # The rest are counted.


def open_archive(paths: list[Path], exclude: list[str] | None) -> "Archive":
    from capsight.archive.search import Archive

    given = with_standard_input(paths)
    if given and not any(map(os.path.lexists, given)):
        raise CapsightError(f"{given[0]}: no such file or folder. Is its disk plugged in?")
    return Archive(given, exclude or ())


def warn_of(errors: Mapping[str, str]) -> None:
    for path, cause in islice(errors.items(), MOST_ERRORS):
        log.warning("%s: %s", path, cause)
    if len(errors) > MOST_ERRORS:
        log.warning("%d more could not be read.", len(errors) - MOST_ERRORS)


def report(archive: "Archive", errors: Mapping[str, str], paths: list[Path]) -> int:
    """Tells of the photos that could not be indexed. Returns the exit status."""
    warn_of(errors)
    if not (len(archive) or errors):
        raise CapsightError(f"No photos in {', '.join(map(str, paths))}.")
    return int(bool(errors))
