"""Drift detection: the distribution of predicted values compared with that on held-out examples."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from trainshed.problems.evidence import DriftResult
from trainshed.problems.model_card import IntervalRule
from trainshed.problems.regression.metric import format_number

SIGNIFICANCE_LEVEL = 0.01
MIN_EFFECT_SIZE = 0.1
"""Minimum shift, as a fraction of the inputs."""
_STANDARD_EDGES = np.sinh(np.linspace(-8, 8, 513))
"""Dense near zero and logarithmic beyond, as the range of new predictions is unknown."""


class ValueProfile(BaseModel, frozen=True):
    """A histogram of any number of predicted values, in constant memory."""

    counts: tuple[int, ...]
    value_sum: float

    @classmethod
    def from_values(cls, rule: IntervalRule, values: np.ndarray) -> Self:
        scale = max(np.ptp(rule.values) / 4, min(rule.radii))
        bins = np.searchsorted(np.median(rule.values) + scale * _STANDARD_EDGES, values)
        return cls(
            counts=np.bincount(bins, minlength=len(_STANDARD_EDGES) + 1).tolist(),
            value_sum=float(np.sum(values, dtype=np.float64)),
        )

    @property
    def example_count(self) -> int:
        return sum(self.counts)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            counts=np.add(self.counts, other.counts).tolist(),
            value_sum=self.value_sum + other.value_sum,
        )


def detect_drift(reference: ValueProfile, observed: ValueProfile) -> DriftResult:
    """Apply the two-sided Kolmogorov-Smirnov test, and require `MIN_EFFECT_SIZE`."""
    if not (reference.example_count and observed.example_count):
        return DriftResult(raised=False, reason="There were no predictions to compare.", figures={})
    profiles = (reference, observed)
    reference_cdf, observed_cdf = (np.cumsum(p.counts) / p.example_count for p in profiles)
    reference_mean, observed_mean = (p.value_sum / p.example_count for p in profiles)
    shift = float(np.abs(observed_cdf - reference_cdf).max())
    variance = sum(1 / p.example_count for p in profiles)
    limit = max(float(np.sqrt(-np.log(SIGNIFICANCE_LEVEL / 2) / 2 * variance)), MIN_EFFECT_SIZE)
    return DriftResult(
        raised=shift > limit,
        reason=f"Drift: the predicted values differ from held-out examples ({shift:.0%} of the "
        f"inputs moved; the mean is {format_number(observed_mean)} against "
        f"{format_number(reference_mean)})."
        if shift > limit
        else "No drift: the predicted values match held-out examples.",
        figures={
            "value_shift": shift,
            "value_shift_limit": limit,
            "mean_value": observed_mean,
            "reference_value": reference_mean,
        },
    )
