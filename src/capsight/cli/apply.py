import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from capsight.archive.destinations import Destinations, Xmp
from capsight.cli import options, writing
from capsight.errors import CapsightError
from capsight.progress import progress_bar

log = logging.getLogger(__name__)


def apply(
    results: Annotated[Path, Argument(help="CSV or JSONL output of `caption`, as corrected.")],
    sidecar: writing.Sidecar = False,
    extension: writing.Extension = None,
    overwrite: options.Overwrite = False,
    append: writing.Append = False,
    prepend: writing.Prepend = False,
    trigger: writing.Trigger = None,
    xmp: writing.Embed = False,
    xmp_sidecar: writing.XmpSidecar = None,
    dry_run: writing.DryRun = False,
) -> None:
    """Write the captions in a file, such as ones that you corrected, to their photos."""
    from capsight.archive.corrections import read_corrections

    chosen = writing.text_sidecar(sidecar, extension, trigger, overwrite, append, prepend)
    chosen += [Xmp(xmp_sidecar, corrected=True)] if xmp or xmp_sidecar else []
    if not chosen:
        raise CapsightError("Say where to write: --sidecar, --xmp or --xmp-sidecar.")
    corrections = read_corrections(results)
    destinations, failed = Destinations(chosen, list(corrections), dry_run), False
    with progress_bar("Photos", len(corrections), "photo") as bar:
        for photo, (caption, keywords) in corrections.items():
            if destinations.any_wants(photo) and (
                error := destinations.write(photo, caption, keywords)
            ):
                log.warning("%s", error)
                failed = True
            bar.update()
    destinations.report()
    raise Exit(int(failed))
