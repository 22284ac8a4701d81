"""The base classes of multi-label metrics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from trainshed.problems.metric import Metric

if TYPE_CHECKING:
    import numpy as np

    from trainshed.problems.evidence import Estimate
    from trainshed.problems.multilabel.predictions import IndicatorPredictions


class MultilabelMetric(Metric["IndicatorPredictions"]):
    """Means over labels include only those with an example, so they agree between two models."""

    problem_type = "multilabel"
    loss_metric = "binary_log_loss"
    threshold_rule: Literal["per_label", "shared", "half"] = "per_label"
    """Thresholds maximise each label's expected F1 or the pooled one, or they are all 0.5."""


class MultilabelProportion(MultilabelMetric):
    """A metric from 0 to 1 with a Wilson interval, which stays wide for a perfect score."""

    bounds = (0, 1)
    is_percentage = True

    def estimate(self, predictions: IndicatorPredictions, groups: np.ndarray) -> Estimate:
        from trainshed.problems.intervals import compute_wilson_interval

        return compute_wilson_interval(self.linearise(predictions), 0 * groups, groups)
