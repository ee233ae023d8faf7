from typing import Annotated

from typer import Option

from capsight.cli import options
from capsight.cli.results import photos_of, print_results
from capsight.files.atomic import refuse_existing
from capsight.files.rows import Format

COLUMNS = ("path", "caption", "confidence", "error")


def caption(
    paths: options.Paths,
    model: options.Model = None,
    form: Annotated[Format, Option("--format")] = Format.text,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
    beams: options.Beams = None,
    length_penalty: options.LengthPenalty = None,
) -> None:
    """Describe photos."""
    refuse_existing(output, overwrite)
    photos = photos_of(paths)

    from capsight.captions.loading import load_parts, locate
    from capsight.inference.captioner import caption_stream, search_options

    backbone, writer = load_parts(locate(model))
    search = search_options(writer, beams=beams, length_penalty=length_penalty)
    results = caption_stream(photos, backbone, writer, search)
    print_results(results, len(photos), COLUMNS, form, output)
