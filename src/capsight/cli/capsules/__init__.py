"""`capsight capsules`"""

import typer

from capsight.cli.capsules import evaluate, experiments, export, pictures, predict, train

app = typer.Typer(help="Train and run capsule classifiers.", no_args_is_help=True)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(predict.predict)
app.command()(pictures.reconstruct)
app.command()(pictures.perturb)
app.command()(export.export)
app.command()(experiments.generate)
app.command()(experiments.table)
app.command()(experiments.affine)
app.command()(experiments.overlap)
