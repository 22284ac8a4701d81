"""The mean of the classes' recalls."""

from typing import TYPE_CHECKING

from trainshed.problems.classification.metric import ProportionMetric
from trainshed.problems.metric import Linearisation

if TYPE_CHECKING:
    from trainshed.problems.classification.predictions import IndexedPredictions


class BalancedAccuracy(ProportionMetric):
    name = "balanced_accuracy"
    display_name = "balanced accuracy"
    order = 1

    def linearise(self, predictions: "IndexedPredictions") -> Linearisation:
        true_positives, support, _ = predictions.count_outcomes()
        truth, is_present = predictions.truth, support > 0
        recalls = true_positives / support.clip(min=1)
        influence = (predictions.is_correct - recalls[truth]) / support[truth]
        return Linearisation(recalls[is_present].mean(), influence / is_present.sum())


BALANCED_ACCURACY = BalancedAccuracy()
