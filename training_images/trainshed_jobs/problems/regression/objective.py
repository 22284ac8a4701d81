"""The squared error of standardised values, with one logit per target."""

from functools import cached_property
from typing import Any

import numpy as np

from trainshed.common.errors import InputError
from trainshed.problems.regression.encoding import compute_standardisation
from trainshed.recipes.phase import Phase
from trainshed_jobs.problems.objective import BoostingTarget, ValidationResult, WeightedObjective
from trainshed_jobs.runtime.backend import ops


class RegressionObjective(WeightedObjective):
    def encode_truth(self, target: int, rows: np.ndarray, phase: Phase) -> np.ndarray:
        if phase.loss == "focal":
            raise InputError("`loss: focal` does not apply to regression. Remove it.")
        mean, deviation = self._standardisations[target]
        return np.nan_to_num((self.truths[target][rows] - mean) / deviation)

    def compute_output_losses(self, targets: Any, logits: Any, phase: Phase) -> Any:
        return ops.square(logits - targets) / 2

    def evaluate_logits(self, logits: np.ndarray, truth: np.ndarray) -> ValidationResult:
        mean, deviation = self._standardisations[0]
        loss = float(np.square(logits - (truth - mean) / deviation).mean() / 2)
        return ValidationResult(loss, loss)

    def create_boosting_target(self, target_index: int, truth: np.ndarray) -> BoostingTarget:
        mean, deviation = self._standardisations[target_index]
        offset = (truth.mean(axis=0) - mean) / deviation
        return BoostingTarget(
            "RMSE",
            lambda values: (values[:, 0] - mean) / deviation,
            offset,
            np.eye(1, dtype=np.float32),
            offset,
        )

    @cached_property
    def _standardisations(self) -> list[tuple[float, float]]:
        return [*map(compute_standardisation, self.truths)]
