"""The mean of the classes' F1 scores."""

from typing import TYPE_CHECKING

from trainshed.problems.classification.metric import ProportionMetric
from trainshed.problems.metric import Linearisation

if TYPE_CHECKING:
    from trainshed.problems.classification.predictions import IndexedPredictions


class MacroF1(ProportionMetric):
    name = "macro_f1"
    display_name = "macro F1"
    weight_exponents = (0.5, 0.25, 0.75, 0.0, 1.0)
    order = 2

    def linearise(self, predictions: "IndexedPredictions") -> Linearisation:
        _, support, predicted_counts = predictions.count_outcomes()
        truth, predicted, is_present = predictions.truth, predictions.predicted, support > 0
        f1_scores, totals = predictions.compute_f1_scores(), support + predicted_counts
        influence = (2 * predictions.is_correct - f1_scores[truth]) / totals[truth]
        influence -= f1_scores[predicted] / totals[predicted]
        return Linearisation(f1_scores[is_present].mean(), influence / is_present.sum())


MACRO_F1 = MacroF1()
