"""The fraction of true values inside their prediction intervals."""

from typing import TYPE_CHECKING

from trainshed.problems.metric import Linearisation
from trainshed.problems.regression.metric import RegressionMetric

if TYPE_CHECKING:
    import numpy as np

    from trainshed.problems.evidence import Estimate
    from trainshed.problems.predictions import Predictions


class IntervalCoverage(RegressionMetric):
    name = "interval_coverage"
    display_name = "interval coverage"
    order = 14
    bounds = (0, 1)
    is_percentage = True
    can_select_models = False

    def estimate(self, predictions: "Predictions", groups: "np.ndarray") -> "Estimate":
        from trainshed.problems.intervals import compute_wilson_interval

        return compute_wilson_interval(self.linearise(predictions), 0 * groups, groups)

    def linearise(self, predictions: "Predictions") -> Linearisation:
        assert predictions.intervals is not None
        lower, upper = predictions.intervals.T
        return Linearisation.from_mean((lower <= predictions.truth) & (predictions.truth <= upper))


INTERVAL_COVERAGE = IntervalCoverage()
