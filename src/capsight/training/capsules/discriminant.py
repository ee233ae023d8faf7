"""A linear classifier of embeddings in closed form, which also reads the classes' names.

With a few photos a class, each class's mean is a rough guess, and the embedding of its name is a
second one. Cross-validation weighs the two, so names such as `type_3` count for nothing.

Shapes: N photos, D the embeddings' width, J classes.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from capsight.vision.embeddings import Floats, unit

FOLDS = 7
SHRINKAGE, LEAST_SHRINKAGE = 3.6, 0.05  # Of the covariance: times D / N, in mean variances.
PULL = 1.0  # Towards `START`, so that a handful of photos cannot decide the two weights.
START = np.array([2.0, 0.0])


def fit_discriminant(
    embeddings: Floats, classes: NDArray[np.int64], count: int, names: Floats | None
) -> tuple[Floats, Floats]:
    """Weights [J, D] and biases [J] that give logits from embeddings of length 1."""
    centre = embeddings.mean(0)
    centred = (embeddings - centre).astype(np.float64)
    texts = np.zeros((count, len(centre))) if names is None else unit(names - names.mean(0))
    folds = np.empty(len(classes), int)
    folds[np.argsort(classes, kind="stable")] = np.arange(len(classes)) % FOLDS
    held_out = np.empty((2, len(classes), count), np.float32)
    for fold in (folds == number for number in np.unique(folds)):
        weights, biases = _two_guesses(centred[~fold], classes[~fold], texts)
        held_out[:, fold] = centred[fold] @ weights.mT + biases[:, None]
    sizes = np.bincount(classes, minlength=count)
    frequency, fair = np.log(sizes + 1), sizes[classes] > 1  # A lone photo leaves no class mean.
    mix = _mix(held_out[:, fair], classes[fair], frequency)
    weight, bias = (np.tensordot(mix, part, 1) for part in _two_guesses(centred, classes, texts))
    return weight, bias + frequency - weight @ centre


def _two_guesses(centred: Floats, classes: NDArray[np.int64], texts: Floats) -> tuple[Floats, ...]:
    """Weights [2, J, D] and biases [2, J], by the means and by the names. Both give scores whose
    spread is 1 on these photos."""
    means, width = np.zeros(texts.shape), centred.shape[1]
    np.add.at(means, classes, centred)
    means /= np.bincount(classes, minlength=len(texts)).clip(min=1)[:, None]
    within = centred - means[classes]
    covariance = within.T @ within / len(centred)
    shrinkage = max(LEAST_SHRINKAGE, SHRINKAGE * width / len(centred))
    covariance += shrinkage * (centred.var(0).mean() + 1e-9) * np.eye(width)
    weights = np.stack([means, texts]) @ np.linalg.inv(covariance)
    biases = np.stack([-np.vecdot(weights[0], means) / 2, np.zeros(len(texts))])
    spread = (centred @ weights.mT).std((1, 2)) + 1e-9
    return weights / spread[:, None, None], biases / spread[:, None]


def _mix(scores: Floats, classes: NDArray[np.int64], frequency: Floats) -> Floats:
    """The two weights under which held-out [2, N, J] scores are likeliest."""
    rows = np.arange(len(classes))

    def cost(mix: Floats) -> tuple[float, Floats]:
        logs = log_softmax(np.tensordot(mix.astype(np.float32), scores, 1) + frequency, axis=1)
        errors = np.exp(logs)
        errors[rows, classes] -= 1
        away = mix - START
        gradient = np.tensordot(scores, errors, 2) + PULL * away
        return PULL * away @ away / 2 - logs[rows, classes].sum(), gradient

    return minimize(cost, START, jac=True, bounds=[(0.1, None), (0, None)]).x
