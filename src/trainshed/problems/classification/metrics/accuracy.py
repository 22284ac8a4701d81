"""The fraction of examples that are classified correctly."""

from typing import TYPE_CHECKING

from trainshed.problems.classification.metric import ProportionMetric
from trainshed.problems.metric import Linearisation

if TYPE_CHECKING:
    from trainshed.problems.classification.predictions import IndexedPredictions


class Accuracy(ProportionMetric):
    name = "accuracy"
    display_name = "accuracy"
    is_macro_average = False
    weight_exponents = (0,)
    order = 0

    def linearise(self, predictions: "IndexedPredictions") -> Linearisation:
        return Linearisation.from_mean(predictions.is_correct)


ACCURACY = Accuracy()
