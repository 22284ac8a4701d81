"""Drift detection: how often each label is predicted, compared with held-out examples."""

from typing import Self

import numpy as np
import scipy
from pydantic import BaseModel

from trainshed.problems.evidence import DriftResult

SIGNIFICANCE_LEVEL = 0.01
"""Over all labels together."""
MIN_EFFECT_SIZE = 0.1
"""Minimum shift of one label, as a fraction of the inputs."""


class LabelProfile(BaseModel, frozen=True):
    """The number of times that each label was predicted."""

    labels: tuple[str, ...]
    label_counts: tuple[int, ...]
    example_count: int

    def __add__(self, other: Self) -> Self:
        return type(self)(
            labels=self.labels,
            label_counts=np.add(self.label_counts, other.label_counts).tolist(),
            example_count=self.example_count + other.example_count,
        )


def detect_drift(reference: LabelProfile, observed: LabelProfile) -> DriftResult:
    """Apply Fisher's exact test to each label, with Bonferroni's correction."""
    if not (reference.example_count and observed.example_count):
        return DriftResult(raised=False, reason="There were no predictions to compare.", figures={})
    pooled, counts = reference + observed, np.array(observed.label_counts)
    null = scipy.stats.hypergeom(
        pooled.example_count, np.array(pooled.label_counts), observed.example_count
    )
    p_values = 2 * len(counts) * np.minimum(null.cdf(counts), null.sf(counts - 1))
    reference_rates, rates = (
        np.divide(p.label_counts, p.example_count) for p in (reference, observed)
    )
    shifts = np.abs(rates - reference_rates)
    is_shifted = (p_values <= SIGNIFICANCE_LEVEL) & (shifts > MIN_EFFECT_SIZE)
    label = np.argmax(shifts + is_shifted)
    return DriftResult(
        raised=bool(is_shifted.any()),
        reason=f"Drift: the label {observed.labels[label]!r} is predicted for {rates[label]:.0%} "
        f"of the inputs, against {reference_rates[label]:.0%} of held-out examples."
        if is_shifted.any()
        else "No drift: the labels' frequencies match held-out examples.",
        figures={
            "label_shift": shifts[label],
            "mean_label_count": rates.sum(),
            "reference_label_count": reference_rates.sum(),
        },
    )
