from typing import Annotated

from typer import Option

from capsight.cli import options
from capsight.files.rows import json_line


def data(
    data: options.Data,
    images: options.Images = None,
    records: Annotated[bool, Option("--records", help="Print a line of JSON a photo.")] = False,
) -> None:
    """Say what was understood of a data set, and what was skipped."""
    from capsight.captions.datasets import Request, read_dataset

    request = Request(data, images)
    dataset = read_dataset(request)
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
