"""The mean negative log probability of the true class."""

from typing import TYPE_CHECKING

from trainshed.problems.classification.metric import ClassificationMetric
from trainshed.problems.metric import Linearisation

if TYPE_CHECKING:
    from trainshed.problems.classification.predictions import IndexedPredictions


class LogLoss(ClassificationMetric):
    name = "log_loss"
    display_name = "log loss"
    higher_is_better = False
    bounds = (0, float("inf"))
    order = 3

    def linearise(self, predictions: "IndexedPredictions") -> Linearisation:
        return Linearisation.from_mean(predictions.compute_log_losses())


LOG_LOSS = LogLoss()
