"""The mean squared error."""

from typing import TYPE_CHECKING

from trainshed.problems.metric import Linearisation
from trainshed.problems.regression.metric import ErrorMetric

if TYPE_CHECKING:
    from trainshed.problems.predictions import Predictions


class MeanSquaredError(ErrorMetric):
    name = "mse"
    display_name = "squared error"
    order = 13

    def linearise(self, predictions: "Predictions") -> Linearisation:
        return Linearisation.from_mean((predictions.predicted - predictions.truth) ** 2)


MSE = MeanSquaredError()
