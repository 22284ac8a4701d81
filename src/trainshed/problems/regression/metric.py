"""The base class of regression metrics."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from trainshed.problems.metric import FLOAT_TOLERANCE, Metric

if TYPE_CHECKING:
    from trainshed.problems.predictions import Predictions  # noqa: F401 - named in a string

SIGNIFICANT_DIGITS = 4


class RegressionMetric(Metric["Predictions"]):
    problem_type = "regression"
    loss_metric = "mse"


class ErrorMetric(RegressionMetric):
    """A metric in the target's unit or its square, which may have any magnitude."""

    higher_is_better = False
    bounds = (0, math.inf)

    def get_tolerance(self, value: float) -> float:
        return FLOAT_TOLERANCE * value

    def format_value(self, value: float, decimals: int = 1) -> str:
        return format_number(value)


def format_number(value: float) -> str:
    """Format `value` with at least `SIGNIFICANT_DIGITS` digits."""
    if 10 ** (SIGNIFICANT_DIGITS - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:z.{SIGNIFICANT_DIGITS}g}"
