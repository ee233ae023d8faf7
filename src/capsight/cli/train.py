from typing import Annotated

from typer import Option

from capsight.cli import options


def train(
    data: options.Data,
    out: options.Out,
    images: options.Images = None,
    preset: Annotated[str | None, Option(help="classic, or text for captions alone.")] = None,
    backbone: options.Backbone = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    resume: options.Resume = False,
    photo_column: options.Column = None,
    caption_column: options.Column = None,
    split_column: options.Column = None,
    group_column: options.Column = None,
) -> None:
    """Train a captioner on your own photos and captions."""
    from capsight.captions.datasets import Request
    from capsight.captions.presets import train_captioner

    flags = {"preset": preset, "backbone": backbone, "epochs": epochs, "seed": seed}
    train_captioner(
        Request(
            data, images, options.columns(photo_column, caption_column, split_column, group_column)
        ),
        out,
        resume,
        flags,
    )
