import logging
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

import capsight
from capsight.archive.destinations import Destination, Destinations
from capsight.archive.record import no_record, open_record
from capsight.archive.text_sidecars import TextSidecar
from capsight.archive.words import Replacing, Words
from capsight.archive.xmp.destination import Xmp
from capsight.cli import options, writing
from capsight.cli.results import as_row, format_for, in_shard, photos_of, print_rows
from capsight.errors import CapsightError, PhotoError
from capsight.io.output import Output
from capsight.io.rows import CHECKED_COLUMNS, Format, Row, RowFormat
from capsight.io.text import read_list

if TYPE_CHECKING:
    from capsight.captioning.pipeline import Description
    from capsight.io.images import Photo

log = logging.getLogger(__name__)


def caption(
    paths: options.Paths,
    model: options.Captioner = None,
    form: Annotated[Format | None, Option("--format", help="Default: text.")] = None,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
    speed: options.Speed = "normal",
    shard: options.Shard = None,
    exclude: options.Exclude = None,
    min_confidence: Annotated[
        float | None, Option(min=0, max=1, help="Below this, mark `review` and write to no photo.")
    ] = None,
    count: Annotated[int, Option(help="So many different captions of each photo.")] = 1,
    max_words: Annotated[int | None, Option(help="The longest caption.")] = None,
    prefix: Annotated[str, Option(help="Words that each caption continues.")] = "",
    style: Annotated[
        Literal["alt", "detailed", "tags"], Option(help="One sentence, several, or a list of tags.")
    ] = "alt",
    context: Annotated[str, Option(help="What you know, such as a name or a place.")] = "",
    prompt: Annotated[str | None, Option(help="What the writing model is asked.")] = None,
    language: Annotated[str | None, Option(help="Such as de, for a --model that can.")] = None,
    keywords: Annotated[bool, Option("--keywords", help="Find keywords too.")] = False,
    keyword_list: Annotated[Path | None, Option(help="Your own keywords, one a line.")] = None,
    beams: options.Beams = None,
    length_penalty: options.LengthPenalty = None,
    sidecar: writing.Sidecar = False,
    extension: writing.Extension = None,
    append: writing.Append = False,
    prepend: writing.Prepend = False,
    trigger: writing.Trigger = None,
    xmp: writing.Embed = False,
    xmp_sidecar: writing.XmpSidecar = None,
    keep_time: writing.KeepTime = False,
    dry_run: writing.DryRun = False,
) -> None:
    """Describe photos."""
    from capsight.captioning.loading import is_checked, load_pipeline
    from capsight.captioning.pipeline import CaptionOptions

    words = read_list(keyword_list) if keyword_list else None
    keywords = keywords or bool(words)
    wanted = {"alternatives": count > 1, "keywords": keywords, "review": min_confidence is not None}
    columns = ["path", "caption", "confidence", *filter(wanted.get, wanted), "error"]
    columns += CHECKED_COLUMNS if is_checked(model) else ()
    writes = bool(sidecar or xmp or xmp_sidecar)
    row_format = RowFormat(format_for(form, output), columns)
    rows_out = Output(None if dry_run else output, row_format, overwrite, not writes)
    existing = writing.existing_sidecars(sidecar, extension, trigger, overwrite, append, prepend)
    if overwrite and output and output.is_file():
        existing = "keep"  # The flag may be meant for the results alone, so a person's text stays.
    replacing = Replacing.MODELS if overwrite else Replacing.NOTHING
    photos = in_shard(photos_of(paths, exclude), shard)

    with open_record(dry_run) if writes else no_record() as record:
        chosen: list[Destination] = []
        if sidecar:
            text = TextSidecar(
                record, extension or ".txt", existing, replacing, trigger or "", output, keep_time
            )
            chosen.append(text)
        if xmp or xmp_sidecar:
            chosen.append(Xmp(xmp_sidecar, replacing, keywords, keep_time))
        destinations = Destinations(chosen, photos, record)
        photos = _lacking(photos, destinations, rows_out if output or not writes else None)

        search = count, max_words, prefix, words or keywords, beams, length_penalty
        asked = CaptionOptions(*search, style, context, prompt, language)
        described = load_pipeline(model, speed).describe(photos, asked)
        try:
            rows = _rows(described, destinations, min_confidence or 0, fills_index=not dry_run)
            print_rows(rows, len(photos), rows_out)
        finally:
            destinations.report()


def _lacking(photos: list[Path], destinations: Destinations, rows: Output | None) -> list[Path]:
    """The photos that a destination wants, or that have no row yet."""
    kept = [photo for photo in photos if not destinations.any_wants(photo)]
    if kept and destinations:
        log.warning("Kept the existing captions of %d photos, such as %s", len(kept), kept[0])
    done = {photo for photo in kept if rows is None or rows.has(photo)}
    return [photo for photo in photos if photo not in done]


def _rows(
    described: "Iterable[tuple[Photo, Description | PhotoError]]",
    destinations: Destinations,
    min_confidence: float,
    fills_index: bool,
) -> Iterator[Row]:
    from capsight.captioning.pipeline import CaptionResult

    index = cache(lambda: capsight.Archive([]))
    for photo, said in described:
        row = _written(as_row(CaptionResult.of(photo, said)), destinations, min_confidence)
        # After the write, which changes the content that the index knows a photo by.
        if fills_index and not isinstance(said, PhotoError) and said.backbone:
            try:
                index().remember(Path(row["path"]), said)
            except (PhotoError, OSError):
                pass  # The photo has gone or changed since. `find` will see to it.
            except CapsightError as error:
                log.warning("The search index is not filled: %s", error)
                fills_index = False
        yield row


def _written(row: Row, destinations: Destinations, min_confidence: float) -> Row:
    """Writes the row's caption. Returns the row with the caption that the photo then has."""
    if "error" in row:
        return row
    is_doubtful = row["confidence"] < min_confidence
    photo, keywords = Path(row["path"]), tuple(row["keywords"]) if "keywords" in row else None
    try:
        kept = destinations.write(photo, None if is_doubtful else Words(row["caption"], keywords))
    except CapsightError as error:
        return {**row, "error": str(error)}
    if not kept:
        return {**row, "review": True} if is_doubtful else row
    if kept.caption != row["caption"]:  # The confidence is that of another sentence.
        row = {key: value for key, value in row.items() if key != "doubts"}
        row = {**row, "caption": kept.caption, "confidence": None}
    if keywords is not None and kept.keywords is not None:
        row = {**row, "keywords": list(kept.keywords)}
    return row
