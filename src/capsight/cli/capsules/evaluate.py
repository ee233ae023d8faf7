import json
from pathlib import Path
from typing import Annotated

from typer import Option

from capsight.cli import options
from capsight.io.atomic import refuse_existing
from capsight.io.figures import save_figure


def evaluate(
    data: options.LabelledData,
    model: options.Model = None,
    split: options.Split = None,
    as_json: options.Json = False,
    confusion: Annotated[Path | None, Option(help="Draw the confusion matrix here.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure a classifier's error on a data set."""
    from capsight.capsules.classifier import load_capsules
    from capsight.capsules.pictures import confusion_matrix
    from capsight.datasets.class_inputs import Inputs
    from capsight.datasets.classes import choose_split
    from capsight.evaluation.classes import Evaluation

    refuse_existing(confusion, overwrite)
    loaded = load_capsules(model)
    inputs = Inputs.read(choose_split(data, split), loaded.config, loaded.backbone)
    evaluation = Evaluation.of(loaded, inputs)
    summary = evaluation.summary()
    if as_json:
        print(json.dumps(summary))
    else:
        count = summary.pop("count")
        print(f"{count} images:", ", ".join(f"{k} {v:.2f}%" for k, v in summary.items()))
    if confusion:
        save_figure(confusion_matrix(evaluation.confusion(), loaded.config.labels), confusion)
