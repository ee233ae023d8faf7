from typing import Annotated, Literal

from typer import Option

from capsight.cli import options
from capsight.cli.results import photos_of, print_results
from capsight.files.atomic import refuse_existing
from capsight.files.rows import Format


def predict(
    paths: options.Paths,
    model: options.Model = None,
    form: Annotated[Literal["text", "jsonl", "csv"], Option("--format")] = "text",
    output: options.Output = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Label images. The built-in model reads handwritten digits."""
    refuse_existing(output, overwrite)
    photos = photos_of(paths)

    from capsight.capsules.model import CapsuleModel
    from capsight.inference.classifier import prediction_stream

    loaded = CapsuleModel.load(model)
    several = ["labels"] if loaded.config.labels_per_image != 1 else []
    columns = ["path", *several, "label", "confidence", "error"]
    results = prediction_stream(photos, loaded.config, loaded.lengths)
    print_results(results, len(photos), columns, Format(form), output)
