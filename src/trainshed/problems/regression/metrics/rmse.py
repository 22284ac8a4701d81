"""The root mean squared error."""

from typing import TYPE_CHECKING

from trainshed.problems.metric import Linearisation
from trainshed.problems.regression.metric import ErrorMetric

if TYPE_CHECKING:
    from trainshed.problems.predictions import Predictions


class RootMeanSquaredError(ErrorMetric):
    name = "rmse"
    display_name = "RMSE"
    order = 10

    def linearise(self, predictions: "Predictions") -> Linearisation:
        mean, influence = Linearisation.from_mean((predictions.predicted - predictions.truth) ** 2)
        return Linearisation(mean**0.5, influence / (2 * mean**0.5 or 1))


RMSE = RootMeanSquaredError()
