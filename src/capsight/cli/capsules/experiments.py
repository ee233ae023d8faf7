from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from capsight.cli import options


def generate(
    kind: Annotated[Literal["overlapping", "shifted"], Argument()],
    data: Annotated[Path, Argument(help="A folder of IDX files, such as MNIST.")],
    out: Annotated[Path, Option(help="The folder for the new IDX files.")],
    copies: Annotated[int, Option(min=1, max=20, help="New images for each old one.")] = 1,
    seed: options.Seed = None,
) -> None:
    """Make the paper's overlapping (36x36) or shifted (40x40) digits."""
    from capsight.training.capsules import experiments

    experiments.generate(data, out, kind == "overlapping", copies, seed or 0)


def table(
    data: options.LabelledData,
    out: Annotated[Path, Option(help="The folder for the four models. A stopped table goes on.")],
    epochs: options.Epochs = None,
    seed: options.Seed = None,
) -> None:
    """Print the paper's first table: 1 and 3 iterations, without and with the decoder."""
    from capsight.training.capsules.experiments import table_rows

    rows = list(table_rows(data, out, epochs, seed))
    print("| routing | reconstruction | error | trained for |\n|---|---|---|---|")
    for iterations, reconstruction, error, seconds in rows:
        decoder = "yes" if reconstruction else "no"
        print(f"| {iterations} | {decoder} | {error:.2f}% | {seconds:.0f} s |")
