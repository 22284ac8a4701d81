"""Significance test against a random baseline that ignores its input."""

import numpy as np
import scipy

from trainshed.problems.classification.predictions import IndexedPredictions
from trainshed.problems.evidence import RandomBaseline
from trainshed.problems.intervals import (
    BASELINE_CONFIDENCE_LEVEL,
    compute_clustered_variance,
    compute_effective_sizes,
)
from trainshed.problems.metric_registry import METRICS

MIN_MIXED_GROUP_COUNT = 10
_BOOTSTRAP_SAMPLE_COUNT = 10_000


def compare_with_random_baseline(
    predictions: IndexedPredictions, groups: np.ndarray
) -> RandomBaseline:
    """Test balanced accuracy against random classifiers with the same prediction frequencies.

    A classifier that ignores its input has an expected mean recall of at most 1 / K over K classes,
    so predicting the majority class gains nothing. If it predicts class c with frequency q, its
    recall on c is Binomial(n, q) / n, where each group counts as one trial. The model must exceed
    the 99th percentile of such classifiers. This parametric bootstrap is valid for very small
    samples, unlike a normal approximation.

    A group with several classes, such as a period of time, is more than one trial. With enough such
    groups the threshold follows the observed variance between them, down to the ungrouped one.

    `groups` holds group ids, int (example_count,).
    """
    sizes = compute_effective_sizes(predictions.truth, groups).round().astype(int)
    present = np.flatnonzero(sizes)
    threshold = _simulate_threshold(predictions, sizes)
    pairs = np.unique(np.column_stack([groups, predictions.truth]), axis=0)
    mixed_group_count = np.count_nonzero(np.unique(pairs[:, 0], return_counts=True)[1] > 1)
    if mixed_group_count >= MIN_MIXED_GROUP_COUNT:
        influence = METRICS["balanced_accuracy"].linearise(predictions).influence
        margin = scipy.special.stdtrit(mixed_group_count - 1, BASELINE_CONFIDENCE_LEVEL) * np.sqrt(
            compute_clustered_variance(influence, groups)
        )
        ungrouped = _simulate_threshold(predictions, predictions.count_by_label(predictions.truth))
        threshold = min(threshold, max(1 / len(present) + margin, ungrouped))
    score = METRICS["balanced_accuracy"].estimate(predictions, groups)
    return RandomBaseline(
        score=score,
        chance=1 / len(present),
        by_luck=threshold,
        beaten=bool(score.value > threshold + 1e-9),
    )


def _simulate_threshold(predictions: IndexedPredictions, sizes: np.ndarray) -> float:
    """Return the random classifiers' 99th percentile, for `sizes` trials in each class."""
    present, rng = np.flatnonzero(sizes), np.random.default_rng(0)
    frequencies = predictions.count_by_label(predictions.predicted) / len(predictions.truth)
    recalls = sum(
        (
            rng.binomial(sizes[c], frequencies[c], _BOOTSTRAP_SAMPLE_COUNT) / sizes[c]
            for c in present
        ),
        start=np.zeros(_BOOTSTRAP_SAMPLE_COUNT),
    )
    threshold = np.quantile(recalls / len(present), BASELINE_CONFIDENCE_LEVEL, method="higher")
    # A partly correct group scores between two simulated values, and must reach the higher one.
    # Otherwise 8.1 correct groups of 10 would pass a test that requires 9.
    if sizes.sum() < len(predictions.truth):
        scores = recalls / len(present)
        if len(higher_scores := scores[scores > threshold + 1e-9]):
            threshold = higher_scores.min() - 1e-6
    return max(float(threshold), 1 / len(present))
