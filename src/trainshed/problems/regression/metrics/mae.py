"""The mean absolute error."""

from typing import TYPE_CHECKING

from trainshed.problems.metric import Linearisation
from trainshed.problems.regression.metric import ErrorMetric

if TYPE_CHECKING:
    from trainshed.problems.predictions import Predictions


class MeanAbsoluteError(ErrorMetric):
    name = "mae"
    display_name = "MAE"
    order = 11

    def linearise(self, predictions: "Predictions") -> Linearisation:
        return Linearisation.from_mean(abs(predictions.predicted - predictions.truth))


MAE = MeanAbsoluteError()
