"""The mean over labels of the area under the precision-recall curve."""

from typing import TYPE_CHECKING

from trainshed.problems.metric import Linearisation
from trainshed.problems.multilabel.metric import MultilabelProportion

if TYPE_CHECKING:
    from trainshed.problems.multilabel.predictions import IndicatorPredictions


class MeanAveragePrecision(MultilabelProportion):
    name = "mean_average_precision"
    display_name = "mean average precision"
    order = 20

    def linearise(self, predictions: "IndicatorPredictions") -> Linearisation:
        return predictions.average_over_labels(predictions.linearise_average_precision)


MEAN_AVERAGE_PRECISION = MeanAveragePrecision()
