import logging
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from capsight.cli import options
from capsight.errors import CapsightError
from capsight.io.discovery import find_photos
from capsight.progress import progress_bar

log = logging.getLogger(__name__)


def undo(
    paths: Annotated[list[Path], Argument(help="Photos, sidecars, pages, or folders of them.")],
    last: Annotated[bool, Option("--last", help="Only the latest run that wrote there.")] = False,
    exclude: options.Exclude = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be restored.")] = False,
) -> None:
    """Take out what Capsight wrote to these files, and restore what was there."""
    from capsight.archive import undoing
    from capsight.archive.record import open_record
    from capsight.archive.undoing import Outcome

    outcomes: Counter[Outcome] = Counter()
    failed = False
    with open_record(dry_run) as record:
        for path in paths:
            if not path.exists() and not record.files_under(path):
                raise CapsightError(f"{path}: no such file or folder")
        files = find_photos(undoing.changed_files(record, paths), exclude or ())
        run = undoing.last_run(record, files) if last else None
        with progress_bar("Files", len(files), "file") as bar:
            for file in files:
                try:
                    outcomes[outcome := undoing.undo(record, file, run)] += 1
                    if outcome is Outcome.UNDONE:
                        print(file)
                    elif outcome is Outcome.CHANGED_SINCE:
                        log.warning("%s was changed since, so it was left alone", file)
                except (CapsightError, OSError) as error:
                    log.warning("%s", error)
                    failed = True
                bar.update()
    if count := outcomes[Outcome.UNDONE]:
        log.info("%s %d files.", "Would restore" if dry_run else "Restored", count)
    elif not failed and not outcomes[Outcome.CHANGED_SINCE]:
        log.info("Nothing to undo in %s.", ", ".join(map(str, paths)))
    raise Exit(int(failed))
