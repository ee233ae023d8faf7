import json
from pathlib import Path
from typing import Annotated

from typer import Option

from capsight.cli import options
from capsight.cli.score import print_scores
from capsight.io.atomic import refuse_existing


def evaluate(
    data: options.Data,
    images: options.Images = None,
    model: options.Captioner = None,
    split: options.Split = None,
    as_json: options.Json = False,
    html: Annotated[Path | None, Option(help="Write a page of the photos, worst first.")] = None,
    objects: Annotated[
        Path | None, Option(help="JSON of the objects detected in each photo.")
    ] = None,
    overwrite: options.Overwrite = False,
    speed: options.Speed = "normal",
    beams: options.Beams = None,
    length_penalty: options.LengthPenalty = None,
    photo_column: options.Column = None,
    caption_column: options.Column = None,
    split_column: options.Column = None,
    group_column: options.Column = None,
    caption_per: options.CaptionPer = None,
) -> None:
    """Score a captioner on a data set."""
    from capsight.captioning.loading import load_pipeline
    from capsight.captioning.pipeline import CaptionOptions
    from capsight.datasets import Request, read_dataset
    from capsight.evaluation import captions
    from capsight.evaluation.report import write_report
    from capsight.io.text import read_json

    refuse_existing(html, overwrite)
    columns = options.columns(photo_column, caption_column, split_column, group_column)
    dataset = read_dataset(Request(data, images, columns, caption_per))
    dataset.request.skipped.warn()
    detected = (
        read_json(objects, dict[str, list[str]], "JSON of objects by photo name")
        if objects
        else None
    )
    asked = CaptionOptions(beams=beams, length_penalty=length_penalty)
    result = captions.evaluate(dataset, split, load_pipeline(model, speed), asked, detected)
    summary = result.summary()
    if as_json:
        print(json.dumps(summary))
    else:
        print_scores(summary)
        print(f"Split: {summary['split']}. Distinct captions: {summary['distinct']:.1f}%")
        if summary["object_recall"] is not None:
            print(
                "Object error {object_error:.1f}%, recall {object_recall:.1f}%".format_map(summary)
            )
        halves = summary["cider_by_confidence"]
        print(f"CIDEr of the more confident half {halves[0]:.1f}, of the other {halves[-1]:.1f}")
        print(f"Constant caption: {result.constant_caption}")
    if html:
        write_report(result, html)
