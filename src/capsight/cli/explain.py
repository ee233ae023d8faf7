from pathlib import Path
from typing import Annotated

from typer import Argument

from capsight.cli import options
from capsight.errors import CapsightError, PhotoError
from capsight.io.atomic import refuse_existing
from capsight.io.figures import save_figure


def explain(
    photo: Annotated[Path, Argument(help="One photo.")],
    out: options.Picture,
    model: options.Model = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw where a captioner looked for each word."""
    from capsight.captioning.loading import load_pipeline
    from capsight.captions.pictures import SHOWN_SIZE, capsule_regions, explanation_figure
    from capsight.inference import occlusion

    refuse_existing(out, overwrite)
    pipeline = load_pipeline(model)
    preprocessing = pipeline.encoder.preprocessing
    try:
        pixels, shown = preprocessing.pixels(photo), preprocessing.view(photo, SHOWN_SIZE)
    except PhotoError as error:
        raise CapsightError(f"{photo}: {error}") from error
    explanation = occlusion.explain(pipeline, pixels)
    save_figure(explanation_figure(shown, explanation, capsule_regions(pipeline, pixels)), out)
    print(explanation.caption)
