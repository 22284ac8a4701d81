"""Paired statistics of two classifiers on the same examples, matching classes by name."""

import numpy as np
import scipy

from trainshed.problems.classification.predictions import MIN_PROBABILITY, IndexedPredictions
from trainshed.problems.classification.scoring import estimate_recall
from trainshed.problems.evidence import RecallVeto
from trainshed.problems.intervals import sum_by_class_and_group
from trainshed.problems.problem_type import LossGains

RECALL_TOLERANCE = 0.02
VETO_SIGNIFICANCE_LEVEL = 0.05

_CELLS_PER_CHUNK = 2**16
# Newton iteration for the exponent at which the expected gain is zero. One step usually suffices.
_MAX_ITERATIONS, _MAX_STEP_SIZE, _STEP_TOLERANCE = 8, 0.15, 0.01
# A unit of skewness moves the 97.5th percentile, z, by (z² − 1) / 6 (Cornish and Fisher, 1938).
_SKEW_COEFFICIENT, _MAX_SKEW = (1.96**2 - 1) / 6 / 1.96, 1.5


def compute_loss_gains(challenger: IndexedPredictions, champion: IndexedPredictions) -> LossGains:
    """Return each example's gain in log loss."""
    is_new_class = challenger.is_known_class & ~champion.is_known_class
    return LossGains(
        gains=champion.compute_log_losses() - challenger.compute_log_losses(),
        null_variances=compute_null_variances(challenger, champion),
        is_new_class=is_new_class,
        new_classes=[champion.labels[label] for label in np.unique(champion.truth[is_new_class])],
    )


def compute_null_variances(
    challenger: IndexedPredictions, champion: IndexedPredictions
) -> np.ndarray:
    """Return the variance of each gain if the models are equal, float (example_count,).

    A more confident model gains slightly on each correct prediction and loses heavily on each
    error. On a test set without errors the sample variance is near zero, so a t-test would reward
    overconfidence. The predicted probabilities still reflect the risk: this is the variance of ln
    p(y) − ln q(y) for y drawn from the geometric mixture ∝ pᵃ q¹⁻ᵃ. The exponent a makes the
    expected gain zero (Chernoff, 1952), which gives the variance under the null hypothesis, as in a
    score test. Compare Lai, Gross and Shen (2011), "Evaluating probability forecasts".

    Rare large losses skew the total gain, so its upper tail is shorter than a normal
    distribution's. The variances are reduced to match; otherwise a better model's promotion would
    be delayed by weeks.
    """
    exponent = 0.5
    for _ in range(_MAX_ITERATIONS):
        means, variances, third_moments = (
            _compute_gain_moments(challenger, champion, exponent) * champion.is_known_class
        )
        mean, slope = means.sum(), variances.sum()
        if not slope or abs(mean) <= _STEP_TOLERANCE * slope:
            break
        exponent = np.clip(
            exponent - np.clip(mean / slope, -_MAX_STEP_SIZE, _MAX_STEP_SIZE), 0, 1
        ).item()
    skew = np.clip(third_moments.sum() / slope**1.5, -_MAX_SKEW, 0) if slope else 0
    return variances * (1 + _SKEW_COEFFICIENT * skew) ** 2


def _compute_gain_moments(
    challenger: IndexedPredictions, champion: IndexedPredictions, exponent: float
) -> np.ndarray:
    """Return each gain's mean, variance and third moment on shared classes: (3, example_count)."""
    shared, challenger_columns, champion_columns = np.intersect1d(
        challenger.classes, champion.classes, return_indices=True
    )
    moments = np.zeros((3, len(challenger.truth)))
    if not len(shared):
        return moments
    chunk_size = max(1, _CELLS_PER_CHUNK // len(shared))
    for start in range(0, len(challenger.truth), chunk_size):
        rows = slice(start, start + chunk_size)
        p, q = (
            _renormalise_probabilities(challenger, rows, challenger_columns),
            _renormalise_probabilities(champion, rows, champion_columns),
        )
        gains = np.log(p / q)
        interpolated = q * np.exp(exponent * gains)
        interpolated /= interpolated.sum(axis=1, keepdims=True)
        means = np.einsum("ij,ij->i", interpolated, gains)
        gains -= means[:, None]
        squares = interpolated * gains**2
        moments[:, rows] = means, squares.sum(axis=1), np.einsum("ij,ij->i", squares, gains)
    return moments


def _renormalise_probabilities(
    predictions: IndexedPredictions, rows: slice, class_indices: np.ndarray
) -> np.ndarray:
    clipped = np.maximum(
        predictions.probabilities[rows].take(class_indices, axis=1), MIN_PROBABILITY
    )
    return clipped / clipped.sum(axis=1, keepdims=True)


def find_recall_vetoes(
    challenger: IndexedPredictions, champion: IndexedPredictions, groups: np.ndarray
) -> list[RecallVeto]:
    """Return classes with a significant recall drop above `RECALL_TOLERANCE`, by p-value.

    Each class gets a one-sided sign test on the groups where the two models differ. For groups of
    one, that is McNemar's exact test.
    """
    truth = challenger.truth
    labels, change = sum_by_class_and_group(
        truth, groups, 1.0 * challenger.is_correct - champion.is_correct
    )
    wins, losses = (
        challenger.count_by_label(labels[change > 0]),
        challenger.count_by_label(labels[change < 0]),
    )
    p_values = apply_holm_correction(
        scipy.special.bdtr(wins, wins + losses, 0.5), min_p_values=0.5 ** (wins + losses)
    )
    support = np.maximum(challenger.count_by_label(truth), 1)
    challenger_recalls, champion_recalls = (
        challenger.count_by_label(truth[model.is_correct]) / support
        for model in (challenger, champion)
    )
    return [
        RecallVeto(
            name=challenger.labels[i],
            champion_recall=champion_recalls[i],
            challenger_recall=estimate_recall(challenger, i, groups),
            p_value=p_values[i],
        )
        for i in np.argsort(p_values, kind="stable")
        if p_values[i] <= VETO_SIGNIFICANCE_LEVEL
        and round(champion_recalls[i] - challenger_recalls[i], 9) > RECALL_TOLERANCE
    ]


def apply_holm_correction(p_values: np.ndarray, min_p_values: np.ndarray) -> np.ndarray:
    """Return p-values adjusted by Holm's (1979) step-down method, float (test_count,).

    A test is excluded from the multiplier when its smallest attainable p-value (`min_p_values`)
    exceeds the one being adjusted, since it cannot cause a false positive (Tarone, 1990).
    Otherwise, with 200 classes of ten examples, even a recall drop from 100% to 0% would not be
    significant.
    """
    order = np.argsort(p_values, kind="stable")
    sorted_p_values, min_p_values = p_values[order], min_p_values[order]
    remaining = [
        np.count_nonzero(min_p_values[i:] <= p * (1 + 1e-9)) for i, p in enumerate(sorted_p_values)
    ]
    corrected = np.empty_like(sorted_p_values)
    corrected[order] = np.minimum(np.maximum.accumulate(sorted_p_values * remaining), 1)
    return corrected
