"""How long and how fast `best` learns."""

from dataclasses import replace

import numpy as np

from capsight.training.captioners.best.task import BestTask
from capsight.training.task import FineTuning, Recipe

WARM = Recipe(epochs=8, learning_rate=1e-3, weight_decay=0.05)
COLD = Recipe(epochs=12, learning_rate=1.5e-3, weight_decay=0.05)
SELF_CRITICAL_SHARE, SELF_CRITICAL_RATE = 0.6, 2e-4
FULL_RATE_PHOTOS, LEAST_RATE_SHARE = 2000, 0.4
FEWEST_STEPS, FEWEST_EPOCHS = 70, 5


def adapting(task: BestTask) -> Recipe:
    """For a decoder that knows the backbone already. The fewer the photos, the less it moves, so
    that it learns their style and keeps what it knew of other subjects."""
    share = np.clip((len(task.tokens) / FULL_RATE_PHOTOS) ** 0.5, LEAST_RATE_SHARE, 1)
    epochs = WARM.epochs if share == 1 else max(FEWEST_EPOCHS, FEWEST_STEPS // _steps(task))
    return replace(WARM, epochs=epochs, learning_rate=float(share * WARM.learning_rate))


def patient(task: BestTask, warm: bool) -> Recipe:
    """A small data set has few steps an epoch. It needs more epochs to learn a style, and more
    patience, or a few noisy steps would end its run."""
    base, steps = WARM if warm else COLD, _steps(task)
    epochs = max(base.epochs, min(40, 400 // steps))
    return replace(base, epochs=epochs, patience=max(4, 40 // steps))


def self_critical(task: BestTask, warm: bool) -> Recipe:
    stage = FineTuning(SELF_CRITICAL_SHARE, SELF_CRITICAL_RATE, task.sampled_inputs)
    return replace(WARM if warm else COLD, fine_tuning=stage)


def _steps(task: BestTask) -> int:
    return len(task.batches(np.random.default_rng(0)))
