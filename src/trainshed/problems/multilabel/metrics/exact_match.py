"""The fraction of examples whose labels are all correct."""

from typing import TYPE_CHECKING

from trainshed.problems.metric import Linearisation
from trainshed.problems.multilabel.metric import MultilabelProportion

if TYPE_CHECKING:
    from trainshed.problems.multilabel.predictions import IndicatorPredictions


class ExactMatch(MultilabelProportion):
    name = "exact_match"
    display_name = "exact match"
    order = 23
    threshold_rule = "half"

    def linearise(self, predictions: "IndicatorPredictions") -> Linearisation:
        return Linearisation.from_mean((predictions.truth == predictions.predicted).all(axis=1))


EXACT_MATCH = ExactMatch()
