import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from capsight.archive.destinations import Destination, Destinations
from capsight.archive.record import open_record
from capsight.archive.text_sidecars import TextSidecar
from capsight.archive.words import Replacing, Words
from capsight.archive.xmp.destination import Xmp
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
    keep_time: writing.KeepTime = False,
    dry_run: writing.DryRun = False,
) -> None:
    """Write the captions in a file, such as ones that you corrected, to their photos."""
    from capsight.archive.corrections import read_corrections

    existing = writing.existing_sidecars(sidecar, extension, trigger, overwrite, append, prepend)
    if not (sidecar or xmp or xmp_sidecar):
        raise CapsightError("Say where to write: --sidecar, --xmp or --xmp-sidecar.")
    corrections, replacing = read_corrections(results), Replacing.MODELS_AND_CORRECTIONS
    with open_record(dry_run) as record:
        chosen: list[Destination] = []
        if sidecar:
            text = TextSidecar(
                record, extension or ".txt", existing, replacing, trigger or "", results, keep_time
            )
            chosen.append(text.with_triggers_of(corrections))
        if xmp or xmp_sidecar:
            chosen.append(Xmp(xmp_sidecar, replacing, keep_time=keep_time))
        failed = _write(corrections, Destinations(chosen, list(corrections), record))
    raise Exit(int(failed))


def _write(corrections: dict[Path, Words], destinations: Destinations) -> bool:
    """Returns whether any failed."""
    failed = False
    with progress_bar("Photos", len(corrections), "photo") as bar:
        for photo, words in corrections.items():
            try:
                kept = destinations.write(photo, words)
                if kept and kept.caption.split() != words.caption.split():
                    log.warning("%s: Kept its caption, which a person may have written", photo)
            except CapsightError as error:
                log.warning("%s", error)
                failed = True
            bar.update()
    destinations.report()
    return failed
