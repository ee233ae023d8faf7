import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from capsight.cli import options
from capsight.cli.searching import Form, open_archive, report
from capsight.errors import CapsightError
from capsight.io.rows import Format, RowFormat

log = logging.getLogger(__name__)


def find(
    arguments: Annotated[
        list[str],
        Argument(metavar="[QUERY] PATH...", help="What to look for, in any language, and where."),
    ],
    like: Annotated[Path | None, Option(help="A photo to find the like of, with no QUERY.")] = None,
    top: Annotated[int, Option(min=1, help="So many matches.")] = 10,
    after: Annotated[
        str | None, Option(metavar="DATE", help="From 2019, 2019-07 or 2019-07-04 on.")
    ] = None,
    before: Annotated[str | None, Option(metavar="DATE", help="Until this begins.")] = None,
    form: Form = "text",
    exclude: options.Exclude = None,
) -> None:
    """Find photos by what they show, their text and their descriptions. New ones are indexed."""
    from capsight.archive.search.query import Query

    text, paths = None if like else arguments[0], list(map(Path, arguments[not like :]))
    if not paths:
        raise CapsightError('Give the words and then where to look: capsight find "a boat" photos/')
    Query.checked(text, like, top, after, before)
    if len(paths) > 1 and paths[0].name.isalpha() and not paths[0].exists():
        raise CapsightError(
            f"{paths[0]}: no such file or folder. "
            + ("--like takes no words." if like else "Put a query of several words in quotes.")
        )
    archive = open_archive(paths, exclude)
    status = report(archive, archive.index(), paths)
    matches = archive.search(text, like=like, top=top, after=after, before=before)
    if not matches and len(archive):
        log.warning("No photo is from those dates." if after or before else "It is the only photo.")
    elif matches and not matches[0].fits:
        log.warning("Nothing fits well. These are the nearest.")
    rows = RowFormat(Format(form), ["path", "score"])
    lines = (rows.line({"path": match.path, "score": match.score}, False) for match in matches)
    print(rows.header, *lines, sep="", end="")
    raise Exit(status)
