import logging
from typing import Annotated

from typer import Option

from capsight.cli import options
from capsight.io.rows import json_line

log = logging.getLogger(__name__)


def data(
    data: options.Data,
    images: options.Images = None,
    records: Annotated[bool, Option("--records", help="Print a line of JSON a photo.")] = False,
    photo_column: options.Column = None,
    caption_column: options.Column = None,
    split_column: options.Column = None,
    group_column: options.Column = None,
    caption_per: options.CaptionPer = None,
) -> None:
    """Say what was understood of a data set, and what was skipped."""
    from capsight.datasets import Request, read_dataset
    from capsight.datasets.leaks import leaks

    columns = options.columns(photo_column, caption_column, split_column, group_column)
    request = Request(data, images, columns, caption_per)
    dataset = read_dataset(request)
    for group in leaks(dataset.records):
        places = " and ".join(f"{record.path} ({record.split})" for record in group)
        log.warning("The same photo is in two splits: %s", places)
    if records:
        request.skipped.warn()
        for r in dataset.records:
            print(json_line({"path": str(r.path), "split": r.split, "captions": r.captions}))
        return
    print(f"Layout: {dataset.layout}")
    for name in dataset.split_names():
        split = dataset.split(name)
        note = " (held out from train)" if name == "val" and dataset.val_held_out else ""
        print(f"{name}: {len(split)} photos, {sum(len(r.captions) for r in split)} captions{note}")
    for cause, names in request.skipped.items():
        print(f"Skipped {len(names)} ({cause}):", *names, sep="\n  ")
