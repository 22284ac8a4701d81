"""Probability calibration and thresholds for multi-label models, fitted on validation examples."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import scipy
from threadpoolctl import threadpool_limits

from trainshed.problems.classification.calibration import compute_required_true_positives
from trainshed.problems.metric_registry import METRICS
from trainshed.problems.multilabel.metric import MultilabelMetric

# Standard deviations of the priors. They only matter where validation examples are few.
_LOG_SCALE_PRIOR_STD, _BASE_RATE_PRIOR_STD, _OFFSET_PRIOR_STD = 1.0, 2.0, 0.25
_MAX_FITTED_CELLS = 5_000_000
_RECALL_CONFIDENCE_LEVEL = 0.95


def compute_base_logits(truth: np.ndarray) -> np.ndarray:
    """Return each label's smoothed log-odds from indicators (n, label_count), ignoring -1."""
    return np.log(((truth == 1).sum(axis=0) + 0.5) / ((truth == 0).sum(axis=0) + 0.5))


def fit_calibration(
    logits: np.ndarray, labels: np.ndarray, train_labels: np.ndarray
) -> tuple[float, np.ndarray]:
    """Fit the scale s and bias b of sigmoid(s × logits + b).

    The bias is b = a × base logits + offsets. The scalar a is near 1 for a network, whose logits
    are relative to the base rates, and near 0 for absolute logits.
    """
    row_count = _MAX_FITTED_CELLS // logits.shape[1]
    logits, labels = logits[:row_count].astype(np.float64), labels[:row_count]
    base_logits = compute_base_logits(train_labels)
    # Platt's (1999) targets keep the scale finite when every decision is correct.
    counts = np.bincount(labels.ravel(), minlength=2)
    targets = np.where(labels, 1 - 1 / (counts[1] + 2), 1 / (counts[0] + 2))
    prior_stds = np.array(
        [_LOG_SCALE_PRIOR_STD, _BASE_RATE_PRIOR_STD, *[_OFFSET_PRIOR_STD] * len(base_logits)]
    )

    def unpack_parameters(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        return float(np.exp(parameters[0])), parameters[1] * base_logits + parameters[2:]

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, bias = unpack_parameters(parameters)
        calibrated = scale * logits + bias
        residuals = scipy.special.expit(calibrated) - targets
        totals = residuals.sum(axis=0)
        loss = np.logaddexp(0, calibrated).sum() - np.vdot(targets, calibrated)
        gradient = np.array([scale * np.vdot(residuals, logits), totals @ base_logits, *totals])
        penalty = np.sum((parameters / prior_stds) ** 2) / 2
        return loss + penalty, gradient + parameters / prior_stds**2

    initial, bounds = np.zeros(len(prior_stds)), [(-7, 7), *[(None, None)] * (len(prior_stds) - 1)]
    minimize = scipy.optimize.minimize  # loads SciPy's BLAS, so the thread limit applies to it
    with threadpool_limits(1, "blas"):
        fit = minimize(
            compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds
        )
    return unpack_parameters(fit.x)


def fit_thresholds(
    probabilities: np.ndarray,
    truth: np.ndarray,
    labels: Sequence[str],
    metric_name: str,
    min_recall: Mapping[str, float],
) -> tuple[float, ...]:
    """Return each label's threshold, lowered where `min_recall` needs it.

    `probabilities` and `truth` have shape (example_count, label_count).
    """
    rule = cast(MultilabelMetric, METRICS[metric_name]).threshold_rule
    thresholds = np.full(len(labels), 0.5 if rule == "half" else _find_f1_threshold(probabilities))
    if rule == "per_label":
        # Without a floor, a label that the model cannot predict would be given to every example.
        thresholds = np.maximum([*map(_find_f1_threshold, probabilities.T)], thresholds / 2)
    for name, recall in min_recall.items():
        label = labels.index(name)
        positives = np.sort(probabilities[truth[:, label] == 1, label])
        if recall and len(positives):
            count = compute_required_true_positives(
                len(positives), recall, _RECALL_CONFIDENCE_LEVEL
            )
            thresholds[label] = min(thresholds[label], 0.999 * positives[-count])
    return tuple(thresholds.tolist())


def _find_f1_threshold(probabilities: np.ndarray) -> float:
    """Return half of the highest expected F1, which is its threshold (Lipton and others, 2014).

    Calibrated probabilities give a steadier estimate than the few examples of a rare label.
    """
    hits = np.cumsum(np.sort(probabilities, axis=None)[::-1], dtype=float)
    return float(np.max(hits / (hits[-1] + np.arange(1, len(hits) + 1))))
