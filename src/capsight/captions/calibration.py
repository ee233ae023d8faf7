"""Fits a trained model's confidence on its validation photos.

The confidence becomes the share of a caption's words that one of the photo's references would use
too. That means the same in any language and at any length, which CIDEr does not.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from capsight.captions.featured import Featured
from capsight.captions.loading import load_model
from capsight.inference.direct import DirectWriter
from capsight.inference.vectors import log_odds
from capsight.inference.vocabulary import words_of
from capsight.runtime.model_folder import ModelFolder


def calibrate(folder: ModelFolder, validation: Featured) -> None:
    writer = load_model(folder).writer()
    assert isinstance(writer, DirectWriter)
    plain = writer.config.model_copy(update={"confidence": (1, 0)})
    uncalibrated = replace(writer, config=plain)
    described = validation.describe(uncalibrated, plain.search)
    shares = list(map(confirmed_share, (d.caption for d in described), validation.captions))
    weights = fit_confidence([description.confidence for description in described], shares)
    folder.save_config(plain.model_copy(update={"confidence": weights}))


def confirmed_share(caption: str, references: Sequence[str]) -> float:
    words, used = words_of(caption), set(words_of(" ".join(references)))
    return sum(word in used for word in words) / max(1, len(words))


def fit_confidence(chances: Sequence[float], shares: Sequence[float]) -> tuple[float, float]:
    """Logistic regression. A weak pull to (1, 0) keeps a handful of photos from deciding it."""
    odds, targets = log_odds(np.array(chances)), np.array(shares)

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        fitted, away = weights[0] * odds + weights[1], weights - (1, 0)
        likelihood = targets @ log_expit(fitted) + (1 - targets) @ log_expit(-fitted)
        errors = expit(fitted) - targets
        return 0.1 * away @ away - likelihood, 0.2 * away + (errors @ odds, errors.sum())

    weight, constant = minimize(cost, (1, 0), jac=True, bounds=[(0.05, 10), (-10, 10)]).x
    return round(float(weight), 3), round(float(constant), 3)
