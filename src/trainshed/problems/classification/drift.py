"""Drift detection: predictions on new inputs compared with those on held-out examples.

A shift must be both statistically significant and large. Significance prevents false alarms on
small batches; the minimum effect size prevents them on very large batches, where any difference is
significant.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Self

import numpy as np
from pydantic import BaseModel

from trainshed.problems.evidence import DriftResult
from trainshed.problems.label_shift import Mixture, estimate_stratum_weights, mix_histograms

# Maximum false-positive rate of each of the two tests.
SIGNIFICANCE_LEVEL = 0.005
# Minimum shift, as a fraction of the inputs.
MIN_EFFECT_SIZE = 0.1

# Bins are uniform in log-odds, because an accurate model's confidences concentrate near 1.
_CONFIDENCE_EDGES = 1 / (1 + np.exp(-np.arange(-6, 14.1, 0.25)))
_PERMUTATION_COUNT = 2000


class PredictionProfile(BaseModel, frozen=True):
    """Class and confidence histograms of any number of predictions, in constant memory."""

    class_counts: tuple[int, ...]
    confidence_counts: tuple[int, ...]
    confidence_sum: float

    @classmethod
    def from_predictions(
        cls, predicted: np.ndarray, confidence: np.ndarray, class_count: int
    ) -> Self:
        """Build a profile from class indices, int (n,), and their probabilities, float (n,)."""
        bins = _CONFIDENCE_EDGES.searchsorted(confidence)
        return cls(
            class_counts=np.bincount(np.asarray(predicted, int), minlength=class_count).tolist(),
            confidence_counts=np.bincount(bins, minlength=len(_CONFIDENCE_EDGES) + 1).tolist(),
            confidence_sum=float(np.sum(confidence, dtype=np.float64)),
        )

    @property
    def example_count(self) -> int:
        return sum(self.class_counts)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            class_counts=np.add(self.class_counts, other.class_counts).tolist(),
            confidence_counts=np.add(self.confidence_counts, other.confidence_counts).tolist(),
            confidence_sum=self.confidence_sum + other.confidence_sum,
        )


def detect_drift(
    reference: Sequence[PredictionProfile], observed: PredictionProfile
) -> DriftResult:
    """Test `observed` (new inputs) against `reference` (held-out examples, one per true class).

    A different class mix is reported but is no drift: confidence is compared at the new mix.
    """
    pooled = reduce(add, reference)
    if not (pooled.example_count and observed.example_count):
        return DriftResult(raised=False, reason="There were no predictions to compare.", figures={})
    class_shift, class_limit = _compute_class_shift(pooled, observed)
    weights = estimate_stratum_weights(
        [np.array([profile.class_counts for profile in reference])],
        [np.array(observed.class_counts)],
    )
    mixture = mix_histograms(np.array([item.confidence_counts for item in reference]), weights)
    confidence_shift, confidence_limit = _compute_confidence_shift(mixture, observed)
    *class_means, observed_mean = (
        item.confidence_sum / max(item.example_count, 1) for item in (*reference, observed)
    )
    reference_mean = float(weights @ class_means)

    if is_drift := confidence_shift > confidence_limit:
        reason = (
            f"Drift: confidence is lower than on held-out examples ({confidence_shift:.0%} of the "
            f"inputs moved to a lower confidence; the mean is {observed_mean:.1%} against "
            f"{reference_mean:.1%})."
        )
    elif class_shift > class_limit:
        reason = (
            f"No drift, but the class mix differs from held-out examples ({class_shift:.0%} of the "
            "labels would have to change to match it)."
        )
    else:
        reason = "No drift: class distribution and confidence match held-out examples."
    return DriftResult(
        raised=is_drift,
        reason=reason,
        figures={
            "class_shift": class_shift,
            "class_shift_limit": class_limit,
            "confidence_shift": confidence_shift,
            "confidence_shift_limit": confidence_limit,
            "mean_confidence": observed_mean,
            "reference_confidence": reference_mean,
        },
    )


def _compute_class_shift(
    reference: PredictionProfile, observed: PredictionProfile
) -> tuple[float, float]:
    """Return the class distributions' total variation distance, ½ Σ |p − q|, and its threshold.

    Sampling noise gives a large distance with few inputs and many classes, so the threshold comes
    from a permutation test that splits the pooled labels into samples of the same sizes.
    """
    pooled = np.add(reference.class_counts, observed.class_counts)

    def compute_distance(counts: np.ndarray) -> np.ndarray:
        differences = counts / observed.example_count - (pooled - counts) / reference.example_count
        return np.abs(differences).sum(axis=-1).round(9) / 2

    permuted_counts = np.random.default_rng(0).multivariate_hypergeometric(
        pooled, observed.example_count, _PERMUTATION_COUNT
    )
    null_distances = compute_distance(permuted_counts)
    effect_threshold = null_distances.mean() + MIN_EFFECT_SIZE * (1 - null_distances.mean())
    threshold = max(
        np.quantile(null_distances, 1 - SIGNIFICANCE_LEVEL, method="higher"), effect_threshold
    )
    return float(compute_distance(np.array(observed.class_counts))), float(threshold)


def _compute_confidence_shift(
    reference: Mixture, observed: PredictionProfile
) -> tuple[float, float]:
    """Return the one-sided Kolmogorov-Smirnov distance and its threshold.

    The distance is max(F_observed − F_reference). Under the null hypothesis it exceeds d with
    probability about exp(−2 d² nm / (n + m)) (Smirnov, 1939). The test is one-sided because higher
    confidence, as on training images, does not indicate drift.
    """
    reference_cdf = np.cumsum(reference.shares)
    observed_cdf = np.cumsum(observed.confidence_counts) / observed.example_count
    critical_value = np.sqrt(
        -np.log(SIGNIFICANCE_LEVEL) / 2 * (1 / reference.sample_size + 1 / observed.example_count)
    )
    return float(np.max(observed_cdf - reference_cdf)), max(float(critical_value), MIN_EFFECT_SIZE)
