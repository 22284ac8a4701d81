"""Split conformal prediction intervals (Papadopoulos and others, 2002; Lei and others, 2018).

Each held-out error is divided by the typical error at its predicted value, so intervals are wider
where the model is less accurate. The ⌈(n + 1) × coverage⌉-th smallest of the n ratios then bounds
that of a new, exchangeable example with a probability of at least `coverage`.
"""

import math

import numpy as np

from trainshed.common.errors import InputError
from trainshed.problems.model_card import IntervalRule

MAX_BIN_COUNT, MIN_BIN_SIZE = 8, 50
FOLD_COUNT = 10
MIN_RELATIVE_SPREAD = 0.1
"""Relative to the mean error, so that a range without errors does not give infinite ratios."""


def fit_interval_rule(predicted: np.ndarray, truth: np.ndarray, coverage: float) -> IntervalRule:
    """Fit on held-out examples. Both arrays are float (example_count,)."""
    validate_coverage(coverage, len(truth))
    errors = np.abs(truth - predicted)
    bin_count = min(MAX_BIN_COUNT, max(1, len(errors) // MIN_BIN_SIZE))
    # An example's own error must not widen its interval, so the spreads are cross-fitted.
    ratios, folds = np.empty(len(errors)), np.arange(len(errors)) % FOLD_COUNT
    for fold in np.unique(folds):
        rows = folds == fold
        curve = _fit_spreads(predicted[~rows], errors[~rows], bin_count)
        ratios[rows] = errors[rows] / np.interp(predicted[rows], *curve)
    quantile = np.sort(ratios)[_get_rank(len(errors), coverage) - 1]
    values, spreads = _fit_spreads(predicted, errors, bin_count)
    return IntervalRule(
        coverage=coverage, values=values.tolist(), radii=(quantile * spreads).tolist()
    )


def compute_intervals(rule: IntervalRule, predicted: np.ndarray) -> np.ndarray:
    """Map predicted values (n,) to lower and upper bounds, float64 (n, 2)."""
    radii = np.interp(predicted, rule.values, rule.radii)
    return np.column_stack([predicted - radii, predicted + radii])


def validate_coverage(coverage: float, example_count: int) -> None:
    required_count = max(2, math.ceil(round(coverage / (1 - coverage), 9)))
    if example_count < required_count:
        raise InputError(
            f"Intervals with a `coverage` of {coverage:g} need at least {required_count:,} "
            f"validation examples, and there are {example_count:,}. Add examples, or lower "
            "`coverage`."
        )


def _get_rank(example_count: int, coverage: float) -> int:
    return math.ceil(round((example_count + 1) * coverage, 9))


def _fit_spreads(
    predicted: np.ndarray, errors: np.ndarray, bin_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the median prediction and the mean error of each quantile bin of `predicted`."""
    edges = np.quantile(predicted, np.arange(1, bin_count) / bin_count)
    bins = np.searchsorted(edges, predicted)
    masks = [bins == index for index in np.unique(bins)]
    min_spread = MIN_RELATIVE_SPREAD * errors.mean() or np.finfo(np.float32).tiny
    spreads = np.array([max(errors[mask].mean(), min_spread) for mask in masks])
    return np.array([np.median(predicted[mask]) for mask in masks]), spreads
