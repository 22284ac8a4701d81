"""The registered metrics of all problem types. Imports no NumPy."""

from typing import TYPE_CHECKING, Any, Literal

from trainshed.common.registry import Registry
from trainshed.problems.metric import Metric

METRICS: Registry[Metric[Any]] = Registry("metric", Metric, "trainshed.problems", "metrics")

if TYPE_CHECKING:
    MetricName = str
else:  # a Literal gives the validation message and the JSON Schema their choices
    MetricName = Literal[METRICS.names]


def compute_metric_values(problem_type: str, predictions: object) -> dict[str, Any]:
    """Return each metric of `problem_type` by name, for its encoded `predictions`."""
    return {
        metric.name: metric.compute_value(predictions)
        for metric in METRICS
        if metric.problem_type == problem_type
    }


def format_metric(value: float | None, metric_name: str, decimals: int = 1) -> str:
    """Format a value of the named metric; None gives ""."""
    return "" if value is None else METRICS[metric_name].format_value(value, decimals)
