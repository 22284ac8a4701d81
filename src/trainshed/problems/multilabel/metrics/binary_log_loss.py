"""The mean over examples of the log loss summed over labels."""

from typing import TYPE_CHECKING

from trainshed.problems.metric import Linearisation
from trainshed.problems.multilabel.metric import MultilabelMetric

if TYPE_CHECKING:
    from trainshed.problems.multilabel.predictions import IndicatorPredictions


class BinaryLogLoss(MultilabelMetric):
    name = "binary_log_loss"
    display_name = "log loss"
    order = 24
    higher_is_better = False
    bounds = (0, float("inf"))

    def linearise(self, predictions: "IndicatorPredictions") -> Linearisation:
        return Linearisation.from_mean(predictions.compute_log_losses())


BINARY_LOG_LOSS = BinaryLogLoss()
