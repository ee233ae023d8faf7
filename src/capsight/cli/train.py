from typing import Annotated

from typer import Option

from capsight.cli import options
from capsight.cli.tables import print_result


def train(
    data: options.Data,
    out: options.Out,
    images: options.Images = None,
    preset: Annotated[
        str | None, Option(help="best (default), writer, classic, or text for captions alone.")
    ] = None,
    backbone: options.Backbone = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    resume: options.Resume = False,
    start_from: Annotated[str | None, Option(help="A best or text model to go on from.")] = None,
    bridge: Annotated[str | None, Option(help="pool, queries, capsules or patches.")] = None,
    self_critical: Annotated[
        bool | None, Option(help="End by training on CIDEr, for a model that captions faster.")
    ] = None,
    compare: Annotated[
        bool,
        Option(envvar="CAPSIGHT_COMPARE", help="End by scoring it beside the built-in models."),
    ] = True,
    photo_column: options.Column = None,
    caption_column: options.Column = None,
    split_column: options.Column = None,
    group_column: options.Column = None,
    caption_per: options.CaptionPer = None,
) -> None:
    """Train a captioner on your own photos and captions."""
    from capsight.datasets import Request
    from capsight.training.captioners.advice import advise
    from capsight.training.captioners.presets import train_captioner

    flags = {"preset": preset, "backbone": backbone, "epochs": epochs, "seed": seed}
    flags |= {"start_from": start_from, "bridge": bridge, "self_critical": self_critical}
    columns = options.columns(photo_column, caption_column, split_column, group_column)
    validation = train_captioner(Request(data, images, columns, caption_per), out, resume, flags)
    if compare and validation is not None and (advice := advise(out, validation)):
        print_result(advice)
