"""The mean of the labels' F1 scores."""

from typing import TYPE_CHECKING

from trainshed.problems.metric import Linearisation
from trainshed.problems.multilabel.metric import MultilabelProportion

if TYPE_CHECKING:
    from trainshed.problems.multilabel.predictions import IndicatorPredictions


class MeanF1(MultilabelProportion):
    name = "mean_f1"
    display_name = "mean F1"
    order = 21

    def linearise(self, predictions: "IndicatorPredictions") -> Linearisation:
        return predictions.average_over_labels(lambda label: predictions.linearise_f1([label]))


MEAN_F1 = MeanF1()
