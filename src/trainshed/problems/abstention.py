"""The confidence below which a prediction is left for review."""

from typing import NamedTuple

import numpy as np


class Automation(NamedTuple):
    """The predictions at or above a confidence threshold."""

    share: float
    error_rate: float | None
    """None if there are none."""


def fit_min_confidence(
    confidence: np.ndarray, is_error: np.ndarray, max_error_rate: float
) -> float:
    """Return the lowest threshold at which the accepted examples meet `max_error_rate`.

    Both their observed errors and those that their confidences imply must meet it: the observed
    count alone is noisy, and the implied one relies on calibration. The arrays have shape (n,).
    """
    order = np.argsort(-confidence, kind="stable")
    ranked = confidence[order].astype(np.float64)
    errors = np.maximum(np.cumsum(is_error[order]), np.cumsum(1 - ranked))
    is_last_of_ties = np.append(ranked[1:] < ranked[:-1], True)
    meets_target = errors <= max_error_rate * np.arange(1, len(ranked) + 1)
    if not len(feasible := np.flatnonzero(meets_target & is_last_of_ties)):
        return max(1 - max_error_rate, float(np.nextafter(np.float32(ranked[0]), np.float32(2))))
    if feasible[-1] == len(ranked) - 1:  # nothing is known about lower confidences
        return min(float(ranked[-1]), 1 - max_error_rate)
    return float(ranked[feasible[-1]])


def measure_automation(
    confidence: np.ndarray, is_error: np.ndarray, min_confidence: float
) -> Automation:
    is_accepted = confidence >= min_confidence
    error_rate = float(is_error[is_accepted].mean()) if is_accepted.any() else None
    return Automation(float(is_accepted.mean()), error_rate)
