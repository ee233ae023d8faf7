"""What a classifier has to beat: a linear probe on its own inputs, or else the commonest class.

Shapes: N images, D columns, J classes.
"""

import logging
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from capsight.capsules.classifier import CapsuleRuntime, ClassifierSettings
from capsight.datasets.class_inputs import Inputs
from capsight.datasets.classes import Examples
from capsight.errors import CapsightError
from capsight.evaluation.classes import Evaluation

log = logging.getLogger(__name__)

MOST_IMAGES, MOST_THROUGH_BACKBONE, MOST_SIDE = 10_000, 5000, 32
STRENGTHS, UNTUNED = (1000, 100, 10, 1), 100  # Of the penalty on the weights.
FEWEST_STEPS, MOST_STEPS, MOST_WORK = 15, 60, 2e10  # Of one fit, whose step is N x D x J work.


@dataclass(frozen=True)
class Baseline:
    name: str
    evaluation: Evaluation
    training_images: int = 0


def baseline_for(
    model: CapsuleRuntime, inputs: Inputs, training: Examples | None, tuned: bool
) -> Baseline:
    """`tuned` chooses the probe's strength on a part of `training`, which `inputs` must not be."""
    if not (sample := _sample(training, model) if training else None):
        return _commonest_class(inputs.targets)
    columns = torch.cat([_columns(batch) for batch in sample.batches()])
    mean = columns.mean(0)
    scale = columns.sub_(mean).norm() / math.sqrt(columns.numel()) + 1e-9
    probe = _Probe(columns.div_(scale), sample.targets, model.config)
    weights = probe.fit(probe.best_strength() if tuned else UNTUNED, len(columns))
    centred = ((_columns(batch) - mean) / scale for batch in inputs.batches())
    beliefs = np.concatenate([probe.beliefs(part, weights) for part in centred])
    evaluation = Evaluation(inputs.targets, model.config.decide(beliefs), beliefs)
    return Baseline("linear probe", evaluation, len(columns))


@dataclass(frozen=True)
class _Probe:
    """Logistic regression. Its weights are [D + 1, J], with the constants last."""

    columns: Tensor  # [N, D] in a random order
    targets: NDArray[np.bool_]  # [N, J]
    config: ClassifierSettings

    def best_strength(self) -> float:
        """The one with the least error on the last fifth of the images."""
        cut, weights, errors = len(self.columns) * 4 // 5, None, {}
        for strength in STRENGTHS if cut else ():
            weights = self.fit(strength, cut, weights)
            beliefs = self.beliefs(self.columns[cut:], weights)
            held_out = Evaluation(self.targets[cut:], self.config.decide(beliefs), beliefs)
            errors[strength] = held_out.error
        # A tie goes to the weaker penalty, which lets a rare class be chosen.
        return min(reversed(errors), key=errors.__getitem__, default=UNTUNED)

    def fit(self, strength: float, count: int, start: Tensor | None = None) -> Tensor:
        """On the first `count` images."""
        columns, targets = self.columns[:count], torch.tensor(self.targets[:count]).float()
        shape = columns.shape[1] + 1, targets.shape[1]
        weights = (torch.zeros(shape) if start is None else start.clone()).requires_grad_()
        steps = int(np.clip(MOST_WORK / (count * weights.numel()), FEWEST_STEPS, MOST_STEPS))
        optimizer = torch.optim.LBFGS(
            [weights], max_iter=steps, history_size=10, line_search_fn="strong_wolfe"
        )
        is_single = self.config.labels_per_image == 1
        loss = (
            functional.cross_entropy if is_single else functional.binary_cross_entropy_with_logits
        )

        def cost() -> Tensor:
            optimizer.zero_grad()
            misfit = loss(columns @ weights[:-1] + weights[-1], targets, reduction="sum")
            total = (misfit + strength / 2 * weights[:-1].square().sum()) / count
            total.backward()
            return total

        optimizer.step(cost)
        return weights.detach()

    def beliefs(self, columns: Tensor, weights: Tensor) -> NDArray[np.float32]:
        logits = columns @ weights[:-1] + weights[-1]
        return (
            logits.softmax(1) if self.config.labels_per_image == 1 else logits.sigmoid()
        ).numpy()


def _sample(training: Examples, model: CapsuleRuntime) -> Inputs | None:
    """A seeded draw of the images whose classes the model knows."""
    known, order = set(model.config.labels), np.random.default_rng(0).permutation(len(training))
    places = [place for place in order.tolist() if known.issuperset(training.labels[place])]
    sample = training.select(places[: MOST_THROUGH_BACKBONE if model.backbone else MOST_IMAGES])
    try:
        return Inputs.read(sample, model.config, model.backbone) if sample else None
    except CapsightError as error:
        log.warning("No linear probe is fitted on the training split. %s", error)
        return None


def _columns(values: NDArray[Any]) -> Tensor:
    """[N, D]: pixels, averaged down if they are many; or the first token and the others' mean."""
    tensor = torch.tensor(values).float()
    if values.dtype == np.uint8:
        side = min(MOST_SIDE, values.shape[1])
        return functional.adaptive_avg_pool2d(tensor.permute(0, 3, 1, 2), side).flatten(1)
    if tensor.ndim == 3 and tensor.shape[1] > 1:
        return torch.cat([tensor[:, 0], tensor[:, 1:].mean(1)], dim=1)
    return tensor.flatten(1)


def _commonest_class(targets: NDArray[np.bool_]) -> Baseline:
    [(row, _)] = Counter(row.tobytes() for row in targets).most_common(1)
    always = np.broadcast_to(np.frombuffer(row, bool), targets.shape)
    return Baseline("commonest class", Evaluation(targets, always, always.astype(np.float32)))
