from typing import Annotated

from typer import Option

from capsight.cli import options


def train(
    data: options.LabelledData,
    out: options.Out,
    preset: Annotated[
        str | None, Option(help="compact, deep, paper or pretrained. Default: by the images.")
    ] = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    resume: options.Resume = False,
    routing_iters: Annotated[int | None, Option(help="Default: 3.")] = None,
    reconstruction: Annotated[
        bool | None, Option(help="Train the decoder too. Default: on.")
    ] = None,
    full_gradient: Annotated[
        bool | None, Option("--full-gradient", help="Gradients flow through every iteration.")
    ] = None,
    all_images: Annotated[
        bool | None, Option("--all-images", help="Cut no validation split; keep the last epoch.")
    ] = None,
    augment: Annotated[str | None, Option(help="none, shift, distort or flip.")] = None,
    size: Annotated[int | None, Option(help="Images are squashed to this many pixels.")] = None,
    batch_size: Annotated[int | None, Option(help="At most this many images a step.")] = None,
    backbone: options.Backbone = None,
    width: options.Width = None,
) -> None:
    """Train a capsule classifier on your own images."""
    from capsight.training.capsules.recipe import train_classifier

    flags = {
        "preset": preset,
        "epochs": epochs,
        "seed": seed,
        "routing_iters": routing_iters,
        "reconstruction": reconstruction,
        "full_gradient": full_gradient,
        "all_images": all_images,
        "augment": augment,
        "size": size,
        "batch_size": batch_size,
        "backbone": backbone,
        "width": width,
    }
    train_classifier(data, out, resume, flags)
