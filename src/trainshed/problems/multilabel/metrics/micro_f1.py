"""The F1 score of all labels' decisions together."""

from typing import TYPE_CHECKING

from trainshed.problems.metric import Linearisation
from trainshed.problems.multilabel.metric import MultilabelProportion

if TYPE_CHECKING:
    from trainshed.problems.multilabel.predictions import IndicatorPredictions


class MicroF1(MultilabelProportion):
    name = "micro_f1"
    display_name = "micro F1"
    order = 22
    threshold_rule = "shared"

    def linearise(self, predictions: "IndicatorPredictions") -> Linearisation:
        return predictions.linearise_f1(slice(None))


MICRO_F1 = MicroF1()
