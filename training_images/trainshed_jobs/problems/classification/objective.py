"""Weighted multi-target training loss. The targets' logits are concatenated."""

from typing import Any

import numpy as np
import scipy

from trainshed.recipes.phase import Phase
from trainshed_jobs.problems.objective import BoostingTarget, Objective, ValidationResult
from trainshed_jobs.runtime.backend import ops

FOCAL_GAMMA = 2  # Lin and others (arXiv 1708.02002)
MAX_SOFTMAX_BOOSTING_CLASSES = 40
"""A Newton step of the softmax loss is cubic in the class count; one-versus-all is linear."""


class ClassificationObjective(Objective):
    has_accuracy = True

    def compute_label_weights(self, phase: Phase) -> np.ndarray:
        """Return each label's loss weight, float32 (example_count, target_count)."""
        weights = (self.labels >= 0).astype(np.float32)
        for labels, column in zip(self.labels.T, weights.T, strict=True) if phase.balance else ():
            column[labels >= 0] = compute_balancing_weights(labels[labels >= 0])
        return weights * np.array(self.loss_weights, np.float32)

    def build_targets(self, rows: np.ndarray, weights: np.ndarray, phase: Phase) -> np.ndarray:
        """Return the smoothed one-hot labels times their weights, (len(rows), output_count)."""
        parts = []
        for target, target_slice in enumerate(self.target_slices):
            class_count = target_slice.stop - target_slice.start
            one_hot = self.labels[rows, target, None] == np.arange(class_count)
            smoothed = (
                np.float32(one_hot) * (1 - phase.label_smoothing)
                + phase.label_smoothing / class_count
            )
            parts.append(smoothed * weights[rows, target, None])
        return np.concatenate(parts, axis=-1)

    def compute_loss(self, targets: Any, logits: Any, phase: Phase) -> Any:
        """Map `targets` and `logits`, both (n, output_count), to losses (n,)."""
        return sum(
            _compute_target_loss(targets[:, target_slice], logits[:, target_slice], phase)
            for target_slice in self.target_slices
        )

    def compute_accuracy(self, targets: Any, logits: Any) -> Any:
        """Return 1 where the first target is correct and 0 elsewhere, float32 (n,)."""
        truth, predicted = (
            ops.argmax(values[:, self.target_slices[0]], axis=1) for values in (targets, logits)
        )
        return ops.cast(ops.equal(truth, predicted), "float32")

    def evaluate_logits(self, logits: np.ndarray, truth: np.ndarray) -> ValidationResult:
        shifted_logits = logits - logits.max(axis=1, keepdims=True)

        def compute_losses(scale: float) -> np.ndarray:
            totals = np.exp(np.float32(scale) * shifted_logits).sum(axis=1, dtype=float)
            return np.log(totals) - scale * shifted_logits[np.arange(len(truth)), truth]

        # The loss at the best temperature is less noisy than accuracy, and ignores the
        # overconfidence that calibration removes.
        weights = compute_balancing_weights(truth)
        selection_loss = min(
            np.average(compute_losses(scale), weights=weights) for scale in np.geomspace(0.2, 5, 25)
        )
        is_correct = logits.argmax(axis=1) == truth
        return ValidationResult(
            float(compute_losses(1).mean()),
            float(selection_loss),
            float(is_correct.mean()),
            compute_mean_recall(is_correct, truth),
        )

    def compute_baseline_loss(self, truth: np.ndarray) -> float:
        shares = np.bincount(truth, compute_balancing_weights(truth)) / len(truth)
        return float(scipy.special.entr(shares).sum())

    def create_boosting_target(self, target_index: int, truth: np.ndarray) -> BoostingTarget:
        """Only the classes in `truth` get scores; the others keep a low constant logit."""
        target_slice = self.target_slices[target_index]
        counts = np.bincount(truth, minlength=target_slice.stop - target_slice.start)
        bias, present = np.log((counts + 0.5) / (counts + 0.5).sum()), np.flatnonzero(counts)
        if len(present) == 2:
            loss, scored, initial_scores = "Logloss", present[1:], np.diff(bias[present])
        else:
            is_small = len(present) <= MAX_SOFTMAX_BOOSTING_CLASSES
            loss = "MultiClass" if is_small else "MultiClassOneVsAll"
            scored, initial_scores = present, bias[present]
        return BoostingTarget(
            loss,
            lambda labels: np.searchsorted(present, labels),
            initial_scores,
            np.equal.outer(scored, np.arange(len(counts))).astype(np.float32),
            bias,
            find_usable=lambda labels: counts[labels] > 0,
        )


def compute_mean_recall(is_correct: np.ndarray, labels: np.ndarray) -> float:
    return float(np.average(is_correct, weights=1 / np.bincount(labels)[labels]))


def compute_balancing_weights(labels: np.ndarray) -> np.ndarray:
    """Map labels (n,) to weights (n,) of mean 1, proportional to class_size ** -0.5.

    The decision weights correct the remaining imbalance.
    """
    weights = np.bincount(labels)[labels] ** -0.5
    return (weights / weights.mean()).astype(np.float32)


def _compute_target_loss(targets: Any, logits: Any, phase: Phase) -> Any:
    log_p = ops.log_softmax(logits)
    match phase.loss:
        case "crossentropy":
            return -ops.sum(targets * log_p, axis=1)
        case "focal":
            return -ops.sum(targets * (1 - ops.exp(log_p)) ** FOCAL_GAMMA * log_p, axis=1)
        case "squared_error":
            weight = ops.sum(targets, axis=1, keepdims=True)
            errors = ops.divide_no_nan(targets, weight) - ops.exp(log_p)
            return ops.mean(weight * ops.square(errors), axis=1)
