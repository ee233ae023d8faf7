from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from capsight.archive.destinations import Destinations, Xmp
from capsight.cli import options, writing
from capsight.cli.results import as_row, format_for, in_shard, photos_of, print_rows
from capsight.io.output import Output
from capsight.io.rows import Format, Row, RowFormat
from capsight.io.text import read_list


def caption(
    paths: options.Paths,
    model: options.Model = None,
    form: Annotated[Format | None, Option("--format", help="Default: text.")] = None,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
    speed: options.Speed = "normal",
    shard: options.Shard = None,
    min_confidence: Annotated[
        float | None, Option(min=0, max=1, help="Below this, mark `review` and write to no photo.")
    ] = None,
    count: Annotated[int, Option(help="So many different captions of each photo.")] = 1,
    max_words: Annotated[int | None, Option(help="The longest caption.")] = None,
    prefix: Annotated[str, Option(help="Words that each caption continues.")] = "",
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
    dry_run: writing.DryRun = False,
) -> None:
    """Describe photos."""
    words = read_list(keyword_list) if keyword_list else None
    keywords = keywords or bool(words)
    wanted = {"alternatives": count > 1, "keywords": keywords, "review": min_confidence is not None}
    columns = ["path", "caption", "confidence", *filter(wanted.get, wanted), "error"]
    rows_out = Output(
        None if dry_run else output, RowFormat(format_for(form, output), columns), overwrite
    )
    chosen = writing.text_sidecar(sidecar, extension, trigger, overwrite, append, prepend)
    chosen += [Xmp(xmp_sidecar, overwrite, adds_keywords=keywords)] if xmp or xmp_sidecar else []
    photos = in_shard(photos_of(paths), shard)
    destinations = Destinations(chosen, photos, dry_run)
    needs_rows = bool(output or not destinations)
    photos = [
        p for p in photos if destinations.any_wants(p) or (needs_rows and not rows_out.has(p))
    ]
    destinations.report()

    from capsight.captioning.loading import load_pipeline
    from capsight.captioning.pipeline import CaptionOptions

    asked = CaptionOptions(count, max_words, prefix, words or keywords, beams, length_penalty)
    results = load_pipeline(model, speed).run(photos, asked)

    def rows() -> Iterator[Row]:
        for row in map(as_row, results):
            if "error" in row:
                yield row
            elif row["confidence"] < (min_confidence or 0):
                yield row | {"review": True}
            elif error := destinations.write(
                Path(row["path"]), row["caption"], row.get("keywords", [])
            ):
                yield {"path": row["path"], "error": error}
            else:
                yield row

    print_rows(rows(), len(photos), rows_out)
