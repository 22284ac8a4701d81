"""Probability calibration and decision weights for classifiers.

Both steps are fitted on validation examples and saved with the model.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import cast

import numpy as np
import scipy
from threadpoolctl import threadpool_limits

from trainshed.common.errors import InputError
from trainshed.datasets.tiny_classes import MAX_TINY_VALIDATION_COUNT, find_tiny_classes
from trainshed.problems.classification.metric import ClassificationMetric
from trainshed.problems.classification.predictions import IndexedPredictions
from trainshed.problems.metric_registry import METRICS

# Standard deviations of the priors. They only matter where validation examples are few.
_LOG_SCALE_PRIOR_STD = 1.5
_FREQUENCY_PRIOR_STD = 1.0
_OFFSET_PRIOR_STD = 0.5

# Confidence levels at which `min_recall` must hold on new examples, tried in order. The lower
# levels apply when several constraints cannot all be met at a higher one.
_RECALL_CONFIDENCE_LEVELS = (0.95, 0.85, 0.7, 0.5)
_EPSILON = 1e-30


def fit_calibration(logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """Fit the scale s and bias b of softmax(s × logits + b).

    This is bias-corrected temperature scaling (Alexandari, Kundaje and Shrikumar, 2020),
    regularised for small samples. The bias is b = a × ln(class frequencies) + offsets. The scalar a
    corrects for class-balanced training, so the offsets can stay near 0 for classes with few or no
    examples. The fit minimises

        Σ −ln p(label)  −  ½ ln Σ Var_p(logits)  +  normal priors on ln s, a and the offsets.

    The second term is Firth's (1993) penalty for s. Without it, s diverges when every example is
    classified correctly; with it, the expected error count is about 0.5.

    Args:
        logits: Validation logits, float (example_count, class_count).
        labels: Class indices, int (example_count,).

    Returns:
        The scale, and the bias as float64 (class_count,).
    """
    class_count = logits.shape[1]
    if not np.isfinite(logits).all():
        raise ValueError("`logits` holds NaN or infinity; expected finite numbers.")
    if not len(labels):
        return 1.0, np.zeros(class_count)
    # Normalise large logits so that the initial probabilities do not saturate at 0 or 1.
    logit_std = max(1.0, float(logits.std(axis=1).mean()))
    logits = logits.astype(np.float64) / logit_std
    rows = np.arange(len(labels))
    counts = np.bincount(labels, minlength=class_count)
    log_frequencies = np.log(_compute_class_frequencies(labels, class_count))
    log_frequencies -= log_frequencies.mean()
    prior_stds = np.array(
        [_LOG_SCALE_PRIOR_STD, _FREQUENCY_PRIOR_STD, *[_OFFSET_PRIOR_STD] * class_count]
    )

    def unpack_parameters(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        return float(np.exp(parameters[0])), parameters[1] * log_frequencies + parameters[2:]

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, bias = unpack_parameters(parameters)
        log_p = scipy.special.log_softmax(scale * logits + bias, axis=1)
        p = np.exp(log_p)
        centred = logits - np.einsum("ij,ij->i", p, logits)[:, None]
        squares = p * centred**2
        variances = squares.sum(axis=1)
        information = variances.sum() + _EPSILON
        loss = -log_p[rows, labels].sum() - np.log(information) / 2
        scale_gradient = -centred[rows, labels].sum() - np.vdot(squares, centred) / (
            2 * information
        )
        bias_gradient = (
            p.sum(axis=0) - counts - (squares.sum(axis=0) - variances @ p) / (2 * information)
        )
        gradient = np.array(
            [scale * scale_gradient, bias_gradient @ log_frequencies, *bias_gradient]
        )
        return loss + np.sum(
            (parameters / prior_stds) ** 2
        ) / 2, gradient + parameters / prior_stds**2

    initial, bounds = np.zeros(len(prior_stds)), [(-7, 7), *[(None, None)] * (class_count + 1)]
    minimize = scipy.optimize.minimize  # loads SciPy's BLAS, so the thread limit applies to it
    # For arrays this small, BLAS thread overhead is several times the computation.
    with threadpool_limits(1, "blas"):
        fit = minimize(
            compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds
        )
    scale, bias = unpack_parameters(fit.x)
    return scale / logit_std, bias


def fit_decision_weights(
    probabilities: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    metric_name: str,
    min_recall: Mapping[str, float],
) -> tuple[float, ...]:
    """Fit the weights w of the decision rule argmax(w × probabilities).

    The weights start at class frequency ** −e, for the best of the metric's `weight_exponents`. The
    weight of each class in `min_recall` is then increased until its recall is met. A tiny class
    starts at the lowest weight, as its few examples would otherwise claim many of the others.

    `probabilities` is float (example_count, class_count) and `labels` is int (example_count,). The
    result has one weight per class, scaled to a minimum of 1.
    """
    validate_class_names("min_recall", min_recall, classes)
    frequencies = _compute_class_frequencies(labels, len(classes))
    is_tiny = find_tiny_classes(
        np.bincount(labels, minlength=len(classes)), MAX_TINY_VALIDATION_COUNT
    )
    frequencies[is_tiny] = frequencies[~is_tiny].max()
    metric = cast(ClassificationMetric, METRICS[metric_name])

    def compute_signed_score(exponent: float) -> float:
        predicted = (probabilities * frequencies**-exponent).argmax(axis=1)
        predictions = IndexedPredictions(tuple(classes), labels, predicted, probabilities)
        return round(metric.get_signed_score(metric.compute_value(predictions) or 0), 12)

    exponent, *alternatives = metric.weight_exponents
    if alternatives and len(labels):
        exponent = max(metric.weight_exponents, key=compute_signed_score)
    required_recalls = {classes.index(name): recall for name, recall in min_recall.items()}
    weights = increase_weights_for_recall(
        required_recalls, frequencies**-exponent, probabilities, labels
    )
    return tuple((weights / weights.min()).tolist())


def validate_class_names(key: str, names: Collection[str], classes: Collection[str]) -> None:
    """Raise `InputError` if the project key `key` names a class that is not in `classes`."""
    for name in names:
        if name not in classes:
            raise InputError(
                f"{key} names the class {name!r}, which the data does not have. "
                f"Use one of: {', '.join(classes)}."
            )


def _compute_class_frequencies(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return each class's relative frequency, counting an absent class as one example."""
    counts = np.maximum(np.bincount(labels, minlength=class_count), 1)
    return counts / counts.sum()


def increase_weights_for_recall(
    required_recalls: Mapping[int, float],
    initial_weights: np.ndarray,
    probabilities: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    """Return the smallest weights that meet `required_recalls`.

    Return `initial_weights` if the constraints conflict.
    """
    probabilities_by_class = {
        label: np.maximum(probabilities[labels == label].astype(np.float64), _EPSILON)
        for label, recall in required_recalls.items()
        if recall and label in labels
    }
    for confidence in _RECALL_CONFIDENCE_LEVELS:
        required_counts = {
            label: compute_required_true_positives(len(rows), required_recalls[label], confidence)
            for label, rows in probabilities_by_class.items()
        }
        weights = initial_weights.copy()
        # Increasing one weight lowers other classes' recall, so iterate to a fixed point.
        for _ in range(100):
            previous_weights = weights.copy()
            for label, rows in probabilities_by_class.items():
                best_other_scores = np.delete(rows * weights, label, axis=1).max(axis=1)
                required_weight = np.sort(best_other_scores / rows[:, label])[
                    required_counts[label] - 1
                ]
                weights[label] = max(weights[label], required_weight * 1.001)
            if np.array_equal(weights, previous_weights):
                return weights
            if weights.max() > 1 / _EPSILON:
                break
    return initial_weights


def compute_required_true_positives(example_count: int, recall: float, confidence: float) -> int:
    """Return the validation true positives needed for `recall` to hold on new examples.

    A threshold that exactly reaches `recall` on validation misses it on half of new samples. For n
    = `example_count`, the result is the smallest k with P(Binomial(n, recall) < k) ≥ confidence,
    capped at n (Tong, Feng and Li, 2018).
    """
    is_insufficient = (
        scipy.special.bdtr(np.arange(example_count), example_count, recall) < confidence
    )
    return min(example_count, int(is_insufficient.sum()) + 1)
