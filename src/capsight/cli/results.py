"""What `caption` and `capsules predict` share: finding the photos, and printing the results."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from typer import Exit

from capsight.errors import CapsightError
from capsight.files.atomic import replacing
from capsight.files.discovery import find_photos
from capsight.files.rows import Format, Row, write_rows
from capsight.progress import progress_bar

log = logging.getLogger(__name__)


def photos_of(paths: list[Path]) -> list[Path]:
    if photos := find_photos(paths):
        return photos
    raise CapsightError(f"No photos in {', '.join(map(str, paths))}.")


def print_results(
    results: Iterable[Any], total: int, columns: Sequence[str], form: Format, output: Path | None
) -> None:
    """Prints result dataclasses as they come, and ends with status 1 if any has an error."""
    failed = []

    def rows() -> Iterator[Row]:
        with progress_bar("Photos", total, "photo") as bar:
            for result in results:
                if result.error:
                    log.warning("%s: %s", result.path, result.error)
                    failed.append(result.path)
                yield {key: value for key, value in asdict(result).items() if value is not None}
                bar.update()

    if output:
        with replacing(output) as draft, draft.open("w", encoding="utf-8") as file:
            write_rows(rows(), columns, form, file)
    else:
        write_rows(rows(), columns, form, sys.stdout)
    raise Exit(1 if failed else 0)
