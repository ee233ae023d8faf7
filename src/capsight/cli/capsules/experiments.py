from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from capsight.cli import options

if TYPE_CHECKING:
    from capsight.training.capsules.paper.experiments import Experiment, Row

Runs = Annotated[Path, Option(help="The folder for the models. A stopped experiment goes on.")]
Seeds = Annotated[int, Option(min=1, max=100, help="Train each network so many times.")]


def generate(
    kind: Annotated[Literal["overlapping", "shifted"], Argument()],
    data: Annotated[Path, Argument(help="A folder of IDX files, such as MNIST.")],
    out: Annotated[Path, Option(help="The folder for the new IDX files.")],
    copies: Annotated[int, Option(min=1, max=20, help="New images for each old one.")] = 1,
    seed: options.Seed = None,
) -> None:
    """Make the paper's overlapping (36x36) or shifted (40x40) digits."""
    from capsight.training.capsules.paper import generation

    generation.generate(data, out, kind == "overlapping", copies, seed or 0)


def table(
    data: options.LabelledData,
    out: Runs,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    seeds: Seeds = 1,
    width: options.Width = None,
) -> None:
    """Print the paper's first table: 1 and 3 iterations, without and with the decoder; a CNN."""
    rows = _experiment(data, out, epochs, seed, seeds, width).table()
    _print(rows, "routing", "reconstruction", "error")


def affine(
    data: options.LabelledData,
    out: Runs,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    seeds: Seeds = 1,
    width: options.Width = None,
) -> None:
    """Train capsules and a CNN on shifted digits, and test them on turned and stretched ones."""
    rows = _experiment(data, out, epochs, seed, seeds, width).affine()
    _print(rows, "network", "error, shifted", "error, affine")


def overlap(
    data: options.LabelledData,
    out: Runs,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    seeds: Seeds = 1,
    width: options.Width = None,
) -> None:
    """Train capsules and a CNN on pairs of overlapping digits, and draw some pairs apart."""
    rows = _experiment(data, out, epochs, seed, seeds, width).overlapping()
    _print(rows, "network", "error")


def _experiment(
    data: Path, out: Path, epochs: int | None, seed: int | None, seeds: int, width: int | None
) -> "Experiment":
    from capsight.training.capsules.paper.experiments import Experiment

    return Experiment(data, out, epochs, range(seed or 0, (seed or 0) + seeds), width)


def _print(rows: "list[Row]", *heads: str) -> None:
    print("|", " | ".join(heads), "| trained for |\n" + "|---" * (len(heads) + 1) + "|")
    for row in rows:
        errors = [
            f"{e.value:.2f}%" + (f" ± {e.interval[1] - e.value:.2f}" if e.interval else "")
            for e in row.errors
        ]
        print("|", " | ".join([*row.name, *errors]), f"| {row.seconds:.0f} s |")
