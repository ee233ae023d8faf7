"""A classifier's error on one split."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsight.capsules.classifier import BATCH, CapsuleRuntime
from capsight.datasets.class_inputs import Inputs


@dataclass(frozen=True)
class Evaluation:
    targets: NDArray[np.bool_]  # [N, J]
    decisions: NDArray[np.bool_]  # [N, J]

    @classmethod
    def of(cls, model: CapsuleRuntime, inputs: Inputs) -> "Evaluation":
        starts = range(0, len(inputs.targets), BATCH)
        batches = (model.capsules(inputs.values[start : start + BATCH]) for start in starts)
        lengths = np.concatenate([np.linalg.norm(capsules, axis=2) for capsules in batches])
        return cls(inputs.targets, model.config.decide(lengths))

    @property
    def error(self) -> float:
        """The percentage of images with any label wrong or missing."""
        return float(100 * (self.targets != self.decisions).any(1).mean())

    def summary(self) -> dict[str, Any]:
        summary = {"error": self.error, "count": len(self.targets)}
        if (self.targets.sum(1) != 1).any() or (self.decisions.sum(1) != 1).any():
            right = 100 * float((self.targets & self.decisions).sum())
            summary["precision"] = right / max(1, int(self.decisions.sum()))
            summary["recall"] = right / max(1, int(self.targets.sum()))
        return summary

    def confusion(self) -> NDArray[np.int64]:
        """[true, predicted] counts. With several labels, each missed one meets each false one."""
        missed, false = self.targets & ~self.decisions, self.decisions & ~self.targets
        right = (self.targets & self.decisions).sum(0)
        return np.asarray(np.diag(right) + missed.T.astype(np.float32) @ false, np.int64)
