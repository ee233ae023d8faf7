import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from capsight.cli import options
from capsight.cli.results import as_row, in_shard, photos_of, print_rows
from capsight.errors import CapsightError
from capsight.io.output import Output
from capsight.io.rows import Format, Row, RowFormat

log = logging.getLogger(__name__)

WORDS_A_TOKEN = 0.75
FORMATS = {".csv": Format.csv, ".jsonl": Format.jsonl}


def label(
    paths: options.Paths,
    out: Annotated[Path, Option(help="The .csv or .jsonl to write, or to go on with.")],
    teacher: Annotated[str, Option(help=options.CAPTIONERS)] = "default",
    style: options.Style = "alt",
    prompt: Annotated[str | None, Option(help="What the teacher is asked.")] = None,
    max_tokens: Annotated[int | None, Option(min=1, max=1000, help="The longest answer.")] = None,
    shard: options.Shard = None,
    overwrite: options.Overwrite = False,
    exclude: options.Exclude = None,
    private_text: options.PrivateText = False,
) -> None:
    """Have a model label photos, into a data set to correct and train on."""
    if out.suffix.lower() not in FORMATS:
        raise CapsightError(f"{out}: end the name in .csv or .jsonl.")
    columns = ["path", "caption", "source", "error"]
    rows_out = Output(out, RowFormat(FORMATS[out.suffix.lower()], columns), overwrite)
    found = in_shard(photos_of(paths, exclude), shard)
    photos = [photo for photo in found if not rows_out.has(photo)]

    from capsight.captioning.loading import load_pipeline
    from capsight.captioning.pipeline import CaptionOptions

    words = max_tokens and math.ceil(WORDS_A_TOKEN * max_tokens)
    asked = CaptionOptions(max_words=words, style=style, prompt=prompt, private_text=private_text)
    labels = load_pipeline(teacher).run(photos, asked) if photos else []

    def rows() -> Iterator[Row]:
        for found in labels:
            source = {} if found.error else {"source": f"model-labelled: {teacher}"}
            row = as_row(found) | source
            yield {key: row[key] for key in [*columns, "withheld"] if key in row}
        log.info("%s is model-labelled. Correct it, then give it to `capsight train`.", out)

    print_rows(rows(), len(photos), rows_out)
