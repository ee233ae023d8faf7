import json
from pathlib import Path
from typing import Annotated

from typer import Option

from capsight.cli import options
from capsight.cli.score import print_scores
from capsight.files.atomic import refuse_existing


def evaluate(
    data: options.Data,
    images: options.Images = None,
    model: options.Model = None,
    split: options.Split = None,
    as_json: options.Json = False,
    html: Annotated[Path | None, Option(help="Write a page of the photos, worst first.")] = None,
    overwrite: options.Overwrite = False,
    beams: options.Beams = None,
    length_penalty: options.LengthPenalty = None,
) -> None:
    """Score a captioner on a data set."""
    from capsight.captions import evaluation
    from capsight.captions.datasets import Request, read_dataset
    from capsight.captions.loading import load_parts, locate
    from capsight.captions.report import write_report
    from capsight.inference.captioner import search_options

    refuse_existing(html, overwrite)
    dataset = read_dataset(Request(data, images))
    dataset.request.skipped.warn()
    backbone, writer = load_parts(locate(model))
    search = search_options(writer, beams=beams, length_penalty=length_penalty)
    result = evaluation.evaluate(dataset, split, backbone, writer, search)
    summary = result.summary()
    if as_json:
        print(json.dumps(summary))
    else:
        print_scores(summary)
        print(f"Split: {summary['split']}. Distinct captions: {summary['distinct']:.1f}%")
        print(f"Constant caption: {result.constant_caption}")
    if html:
        write_report(result, html)
