"""A classifier's error on one split."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsight.capsules.inputs import Inputs
from capsight.capsules.model import CapsuleModel


@dataclass(frozen=True)
class Evaluation:
    targets: NDArray[np.bool_]  # [N, J]
    decisions: NDArray[np.bool_]  # [N, J]

    @classmethod
    def of(cls, model: CapsuleModel, inputs: Inputs) -> "Evaluation":
        return cls(inputs.targets, model.config.decide(model.split_lengths(inputs)))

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
