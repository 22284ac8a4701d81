"""The fraction of the true values' variance that the predictions explain."""

from typing import TYPE_CHECKING

from trainshed.problems.metric import Linearisation
from trainshed.problems.regression.metric import RegressionMetric

if TYPE_CHECKING:
    from trainshed.problems.predictions import Predictions


class RSquared(RegressionMetric):
    name = "r2"
    display_name = "R²"
    order = 12
    bounds = (float("-inf"), 1)

    def compute_value(self, predictions: "Predictions") -> float | None:
        is_constant = predictions.truth.min() == predictions.truth.max()
        return None if is_constant else super().compute_value(predictions)

    def linearise(self, predictions: "Predictions") -> Linearisation:
        truth = predictions.truth
        if truth.min() == truth.max():
            return Linearisation(0.0, 0 * truth)
        error = Linearisation.from_mean((predictions.predicted - truth) ** 2)
        variance = Linearisation.from_mean((truth - truth.mean()) ** 2)
        ratio = error.value / variance.value
        return Linearisation(
            1 - ratio, (ratio * variance.influence - error.influence) / variance.value
        )


R2 = RSquared()
