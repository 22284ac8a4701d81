"""The interface of a metric. Imports no NumPy, because DAG parsing and `status` load it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np

    from trainshed.problems.evidence import Estimate


FLOAT_TOLERANCE = 1e-6


class Linearisation(NamedTuple):
    """A metric's value with its first-order expansion, from which intervals are computed."""

    value: float
    influence: np.ndarray
    """The derivative of `value` by each example's weight, float (example_count,). Sums to 0."""

    @classmethod
    def from_mean(cls, values: np.ndarray) -> Linearisation:
        """Linearise the mean of `values`, shape (example_count,)."""
        return cls(values.mean(), (values - values.mean()) / len(values))


class Metric[Encoded](ABC):
    """A score of one model on one split.

    An instance in a module of a problem type's `metrics` package is registered. Such a module
    imports NumPy and other slow libraries only inside methods. `Encoded` is the result of the
    problem type's `encode_predictions`.
    """

    name: str
    """The key in project files, `--json` and SQL. Unique across problem types."""
    display_name: str
    problem_type: str
    loss_metric: str
    """The name of the mean per-example loss, which breaks ties and is shown beside this metric."""
    higher_is_better: bool = True
    bounds: tuple[float, float] = (-math.inf, math.inf)
    is_percentage: bool = False
    can_select_models: bool = True
    """Whether it can be a project's `metric`, and not only a floor."""
    order: int = 100
    """Its position in lists."""

    @abstractmethod
    def linearise(self, predictions: Encoded) -> Linearisation:
        """Return the value and each example's influence on it."""

    def compute_value(self, predictions: Encoded) -> float | None:
        """Return the score to record, or None where the metric is undefined."""
        return float(self.linearise(predictions).value)

    def estimate(self, predictions: Encoded, groups: np.ndarray) -> Estimate:
        """Return the value with a 95% t interval. `groups` is int (example_count,)."""
        from trainshed.problems import intervals

        value, influence = self.linearise(predictions)
        variance = intervals.compute_clustered_variance(influence, groups)
        return intervals.compute_t_interval(value, variance, groups, self.bounds)

    def get_signed_score(self, value: float) -> float:
        """Return `value`, negated if necessary so that higher is better."""
        return value if self.higher_is_better else -value

    def get_tolerance(self, value: float) -> float:
        """Return the difference from `value` that is float32 rounding error, and so a tie."""
        return FLOAT_TOLERANCE

    def get_error(self, value: float) -> float:
        """Return the distance from `value` to a perfect score."""
        return abs(value - self.bounds[self.higher_is_better])

    def format_value(self, value: float, decimals: int = 1) -> str:
        """Format `value` for display. `decimals` applies only to percentages."""
        return f"{value:.{decimals}%}" if self.is_percentage else f"{value:.4f}"
