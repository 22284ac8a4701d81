"""Binary cross-entropy, summed over labels.

A logit is relative to its label's base rate, so an untrained network predicts the frequencies.
"""

from functools import cached_property
from typing import Any

import numpy as np
import scipy

from trainshed.problems.multilabel.calibration import compute_base_logits
from trainshed.recipes.phase import Phase
from trainshed_jobs.problems.classification.objective import FOCAL_GAMMA
from trainshed_jobs.problems.objective import BoostingTarget, ValidationResult, WeightedObjective
from trainshed_jobs.runtime.backend import ops


class MultilabelObjective(WeightedObjective):
    def encode_truth(self, target: int, rows: np.ndarray, phase: Phase) -> np.ndarray:
        """Smooth towards the base rates: towards a half, rare labels would be mostly noise."""
        rates = scipy.special.expit(self._base_logits[self.target_slices[target]])
        indicators = self.truths[target][rows] > 0
        return (1 - phase.label_smoothing) * indicators + phase.label_smoothing * rates

    def compute_output_losses(self, targets: Any, logits: Any, phase: Phase) -> Any:
        logits = logits + self._base_logits
        p, positive, negative = ops.sigmoid(logits), ops.softplus(-logits), ops.softplus(logits)
        match phase.loss:
            case "crossentropy":
                return targets * positive + (1 - targets) * negative
            case "focal":
                return (
                    targets * (1 - p) ** FOCAL_GAMMA * positive
                    + (1 - targets) * p**FOCAL_GAMMA * negative
                )
            case "squared_error":
                return ops.square(targets - p)

    def evaluate_logits(self, logits: np.ndarray, truth: np.ndarray) -> ValidationResult:
        base_logits, signs = self._base_logits[self.target_slices[0]], 1 - 2 * truth

        def compute_loss(scale: float) -> float:
            losses = np.logaddexp(0, signs * (np.float32(scale) * logits + base_logits))
            return float(losses.sum(dtype=float) / len(truth))

        # Calibration will remove overconfidence, so it must not decide the best epoch.
        return ValidationResult(compute_loss(1), min(map(compute_loss, np.geomspace(0.4, 2.5, 7))))

    def create_boosting_target(self, target_index: int, truth: np.ndarray) -> BoostingTarget:
        """Only the labels that vary in `truth` get scores; the others keep their base rate."""
        scored = np.flatnonzero(np.ptp(truth, axis=0))
        base_logits = self._base_logits[self.target_slices[target_index]]
        projection = np.eye(truth.shape[1], dtype=np.float32)[scored]
        return BoostingTarget(
            "MultiLogloss" if len(scored) > 1 else "Logloss",
            lambda values: values[:, scored if len(scored) > 1 else scored[0]],
            np.zeros(len(scored)),  # CatBoost rejects a baseline for MultiLogloss
            projection,
            -base_logits[scored] @ projection,
        )

    @cached_property
    def _base_logits(self) -> np.ndarray:
        return np.concatenate([*map(compute_base_logits, self.truths)]).astype(np.float32)
