import logging
from typing import Annotated

from typer import Exit, Option

from capsight.cli import options
from capsight.cli.searching import open_archive, report

log = logging.getLogger(__name__)


def index(
    paths: options.Paths,
    exclude: options.Exclude = None,
    prune: Annotated[
        bool, Option("--prune", help="Forget the photos that are gone, and shrink the index.")
    ] = False,
) -> None:
    """Index photos ahead of time, so that `find` answers at once."""
    archive = open_archive(paths, exclude)
    errors = archive.index()
    if prune:
        log.info("Forgot %d photos.", archive.prune())
    status = report(archive, errors, paths) if len(archive) or errors or not prune else 0
    log.info("%d photos are indexed.", len(archive))
    raise Exit(status)
