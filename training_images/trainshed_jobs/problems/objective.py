"""The interface of a training loss. The targets' logits are concatenated."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import numpy as np

from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.problems.problem_type import get_problem_type
from trainshed.recipes.phase import Phase
from trainshed.recipes.settings import Settings
from trainshed_jobs.runtime.backend import ops


class ValidationResult(NamedTuple):
    loss: float
    selection_loss: float
    """The epoch with the lowest is kept."""
    accuracy: float | None = None
    mean_recall: float = 0
    """A high value shortens the training."""


class BoostingTarget(NamedTuple):
    """One target as a gradient boosting problem. Its logits are scores @ projection + bias."""

    loss: str
    """The name of a CatBoost loss function."""
    encode_truth: Callable[[np.ndarray], np.ndarray]
    """Maps true values to the labels that `loss` takes."""
    initial_scores: np.ndarray
    """The best constant prediction, (score_count,). The trees' scores are relative to it."""
    projection: np.ndarray
    """Shape (score_count, output_count)."""
    bias: np.ndarray
    """The logits that correspond to `initial_scores`, (output_count,)."""
    find_usable: Callable[[np.ndarray], np.ndarray] = lambda truth: np.ones(len(truth), bool)
    """Maps true values to a mask (n,) of those that `encode_truth` can represent."""


@dataclass(frozen=True)
class Objective(ABC):
    has_accuracy: ClassVar[bool] = False

    labels: np.ndarray
    """Class indices or strata, int (example_count, target_count); -1 marks a missing label."""
    target_slices: list[slice]
    loss_weights: tuple[float, ...]
    truths: tuple[np.ndarray, ...] = ()
    """The training split's `Examples.truths`."""

    def compute_label_weights(self, phase: Phase) -> np.ndarray:
        """Return each label's loss weight, float32 (example_count, target_count)."""
        return (self.labels >= 0) * np.array(self.loss_weights, np.float32)

    @abstractmethod
    def build_targets(self, rows: np.ndarray, weights: np.ndarray, phase: Phase) -> np.ndarray:
        """Return float32 (len(rows), width). A weighted mean of its rows is a valid target."""

    @abstractmethod
    def compute_loss(self, targets: Any, logits: Any, phase: Phase) -> Any:
        """Map `targets` and `logits`, (n, output_count), to losses (n,)."""

    def compute_accuracy(self, targets: Any, logits: Any) -> Any:
        """Return 1 where the first target is correct and 0 elsewhere; all 0 if it is undefined."""
        return ops.zeros_like(targets[:, 0], "float32")

    @abstractmethod
    def evaluate_logits(self, logits: np.ndarray, truth: np.ndarray) -> ValidationResult:
        """Score the first target's `logits` on held-out examples."""

    def compute_baseline_loss(self, truth: np.ndarray) -> float:
        """Return the `selection_loss` of a constant prediction for the first target."""
        logits = np.zeros((len(truth), self.target_slices[0].stop), np.float32)
        return self.evaluate_logits(logits, truth).selection_loss

    @abstractmethod
    def create_boosting_target(self, target_index: int, truth: np.ndarray) -> BoostingTarget:
        """Describe one target for boosted trees that are fitted to the examples of `truth`."""


class WeightedObjective(Objective):
    """A sum of independent losses, one per output.

    A target row holds each output's weighted value, and then each output's weight.
    """

    @abstractmethod
    def encode_truth(self, target: int, rows: np.ndarray, phase: Phase) -> np.ndarray:
        """Return finite values for the outputs of the index `target`, (len(rows), output_count)."""

    @abstractmethod
    def compute_output_losses(self, targets: Any, logits: Any, phase: Phase) -> Any:
        """Map `targets` and `logits`, both (n, output_count), to losses of the same shape."""

    def build_targets(self, rows: np.ndarray, weights: np.ndarray, phase: Phase) -> np.ndarray:
        parts = [self.encode_truth(index, rows, phase) for index in range(len(self.truths))]
        output_weights = np.repeat(weights[rows], [part.shape[-1] for part in parts], axis=-1)
        values = np.concatenate(parts, axis=-1)
        return np.concatenate([values * output_weights, output_weights], axis=-1, dtype=np.float32)

    def compute_loss(self, targets: Any, logits: Any, phase: Phase) -> Any:
        values, weights = ops.split(targets, 2, axis=1)
        losses = self.compute_output_losses(ops.divide_no_nan(values, weights), logits, phase)
        return ops.sum(weights * losses, axis=1)


def create_objective(snapshot: Snapshot, settings: Settings) -> Objective:
    train = snapshot.get_examples("train")
    objective_class = resolve_name(get_problem_type(settings.metric).objective)
    return objective_class(
        train.target_labels, snapshot.target_slices, settings.loss_weights, train.truths
    )
