"""The base classes of classification metrics."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trainshed.problems.metric import Metric

if TYPE_CHECKING:
    import numpy as np

    from trainshed.problems.classification.predictions import IndexedPredictions
    from trainshed.problems.evidence import Estimate


class ClassificationMetric(Metric["IndexedPredictions"]):
    """Macro averages include only classes with an example, so they agree between two models."""

    problem_type = "classification"
    loss_metric = "log_loss"
    weight_exponents: tuple[float, ...] = (1,)
    """Candidates for e in the decision rule argmax(probability / class frequency ** e).

    Of several, the first that scores best on validation is used. With calibrated probabilities, 0
    is optimal for accuracy and 1 for balanced accuracy (Menon et al., 2013). 1 also suits metrics
    that ignore predicted labels, because rare classes are still predicted.
    """


class ProportionMetric(ClassificationMetric):
    """A metric from 0 to 1 with a Wilson interval, which stays wide for a perfect score."""

    bounds = (0, 1)
    is_percentage = True
    is_macro_average = True
    """Whether classes count equally, so that the smallest limits the effective sample size."""

    def estimate(self, predictions: IndexedPredictions, groups: np.ndarray) -> Estimate:
        from trainshed.problems.intervals import compute_wilson_interval

        strata = predictions.truth if self.is_macro_average else 0 * predictions.truth
        return compute_wilson_interval(self.linearise(predictions), strata, groups)
