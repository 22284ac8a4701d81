"""95% confidence intervals for metrics on grouped (correlated) examples.

Each metric is linearised as its value plus one influence term per example. Summing the terms within
groups gives the variance of a cluster bootstrap (Liang and Zeger, 1986) in one deterministic pass.
`groups` always holds group ids, int (example_count,).
"""

import math

import numpy as np
import scipy

from trainshed.problems.evidence import Estimate
from trainshed.problems.metric import Linearisation

BASELINE_CONFIDENCE_LEVEL = 0.99


def compute_clustered_variance(influence: np.ndarray, groups: np.ndarray) -> float:
    """Return G / (G − 1) × Σ (summed influence of a group)², over the G groups."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], weights=influence)
    return float(sums @ sums) * len(sums) / max(len(sums) - 1, 1)


def compute_t_interval(
    value: float,
    variance: float,
    groups: np.ndarray,
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> Estimate:
    """Return Student's t interval, value ± t × √variance, clipped to `bounds`."""
    margin = _compute_t_critical_value(groups) * np.sqrt(variance)
    low, high = np.clip([value - margin, value + margin], *bounds)
    return Estimate(value=value, low=low, high=high, examples=len(groups))


def compute_one_sided_lower_bound(estimate: Estimate, groups: np.ndarray) -> float:
    """Convert an unclipped `compute_t_interval` to its one-sided 95% lower bound."""
    ratio = _compute_t_critical_value(groups, 0.95) / _compute_t_critical_value(groups)
    return estimate.value - ratio * (estimate.value - estimate.low)


def compute_baseline_margin(influence: np.ndarray, groups: np.ndarray) -> float:
    """Return the one-sided t margin at `BASELINE_CONFIDENCE_LEVEL`, from a metric's `influence`."""
    degrees = max(len(np.unique(groups)) - 1, 1)
    if len(np.unique(groups)) < 2:  # one group's influence sums to zero, so count it as two
        groups = np.arange(len(groups)) % 2
    deviation = compute_clustered_variance(influence, groups) ** 0.5
    return float(scipy.special.stdtrit(degrees, BASELINE_CONFIDENCE_LEVEL) * deviation)


def compute_wilson_interval(
    metric: Linearisation, strata: np.ndarray, groups: np.ndarray
) -> Estimate:
    """Return the Wilson interval of a mean of per-stratum proportions.

    It uses an effective sample size (Korn and Graubard, 1998), so a perfect score on few examples
    still has a wide interval. `strata` is int (example_count,).
    """
    value, metric_variance = metric.value, compute_clustered_variance(metric.influence, groups)
    # With zero variance the within-group correlation is unknown, so count each group once.
    units = np.arange(len(groups)) if metric_variance else groups
    sizes = compute_effective_sizes(strata, units)
    effective_size = np.count_nonzero(sizes) ** 2 / np.sum(1 / sizes[sizes > 0])
    if metric_variance:
        effective_size = min(effective_size, value * (1 - value) / metric_variance)
    shrinkage = _compute_t_critical_value(groups) ** 2 / effective_size
    centre = (value + shrinkage / 2) / (1 + shrinkage)
    margin = np.sqrt(shrinkage * value * (1 - value) + shrinkage**2 / 4) / (1 + shrinkage)
    low, high = np.clip([centre - margin, centre + margin], 0, 1)
    return Estimate(value=value, low=min(low, value), high=max(high, value), examples=len(groups))


def sum_by_class_and_group(
    truth: np.ndarray, groups: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the class and the sum of `values` for each (group, class) pair: (pair_count,)."""
    class_count = truth.max() + 1
    cells, cell_indices = np.unique(
        groups.astype(np.int64) * class_count + truth, return_inverse=True
    )
    return cells % class_count, np.bincount(cell_indices, weights=values)


def compute_effective_sizes(truth: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each class's effective sample size, assuming perfect correlation within groups.

    For group sizes m this is (Σ m)² / Σ m² (Kish, 1965). The shape is (truth.max() + 1,).
    """
    labels, group_sizes = sum_by_class_and_group(truth, groups, np.ones(len(truth)))
    return np.bincount(labels, group_sizes) ** 2 / np.maximum(
        np.bincount(labels, group_sizes**2), 1
    )


def _compute_t_critical_value(groups: np.ndarray, quantile: float = 0.975) -> float:
    return scipy.special.stdtrit(max(len(np.unique(groups)) - 1, 1), quantile)
