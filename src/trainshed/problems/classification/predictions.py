"""Predictions with classes as indices: the input of classification metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from trainshed.problems.predictions import Predictions

# Keras's epsilon. It caps per-example loss at 16.1, the loss for a class unknown to the model.
MIN_PROBABILITY = 1e-7


@dataclass(frozen=True)
class IndexedPredictions:
    """`Predictions` with each class name replaced by its index in `labels`.

    `truth` and `predicted` are int64 (example_count,), and `probabilities` is float (example_count,
    class_count). `labels` lists the model's classes first.
    """

    labels: tuple[str, ...]
    truth: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def from_predictions(cls, predictions: Predictions) -> Self:
        unknown = set(predictions.truth.tolist()).difference(predictions.classes)
        labels = (*predictions.classes, *sorted(unknown))
        truth, predicted = (
            _encode_labels(n, labels) for n in (predictions.truth, predictions.predicted)
        )
        return cls(labels, truth, predicted, predictions.probabilities)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels[: self.probabilities.shape[1]]

    @property
    def is_correct(self) -> np.ndarray:
        return self.truth == self.predicted

    @property
    def is_known_class(self) -> np.ndarray:
        """Whether the model has each example's true class, bool (example_count,)."""
        return self.truth < len(self.classes)

    def select_rows(self, rows: np.ndarray) -> Self:
        return type(self)(
            self.labels, self.truth[rows], self.predicted[rows], self.probabilities[rows]
        )

    def count_by_label(self, indices: np.ndarray) -> np.ndarray:
        return np.bincount(indices, minlength=len(self.labels))

    def count_outcomes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return true positives, support and predicted counts, each int (label_count,)."""
        true_positives = self.count_by_label(self.truth[self.is_correct])
        return true_positives, self.count_by_label(self.truth), self.count_by_label(self.predicted)

    def compute_f1_scores(self) -> np.ndarray:
        """Return 2 × true positives / (support + predicted count), float (label_count,)."""
        true_positives, support, predicted_counts = self.count_outcomes()
        return 2 * true_positives / np.maximum(support + predicted_counts, 1)

    def get_confidence(self) -> np.ndarray:
        """Return the probability of each predicted class, float (example_count,)."""
        return self.probabilities[np.arange(len(self.predicted)), self.predicted]

    def compute_log_losses(self) -> np.ndarray:
        """Return −ln max(p(true class), 1e-7), float64 (example_count,)."""
        rows = np.flatnonzero(self.is_known_class)
        true_probabilities = np.zeros(len(self.truth))
        true_probabilities[rows] = self.probabilities[rows, self.truth[rows]]
        return -np.log(np.clip(true_probabilities, MIN_PROBABILITY, 1))

    def get_class_probabilities(self, label: int) -> np.ndarray:
        """Return p(`label`), float (example_count,); zeros for a class unknown to the model."""
        if label < len(self.classes):
            return np.ascontiguousarray(self.probabilities[:, label])
        return np.zeros(len(self.truth))


def _encode_labels(names: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    index = {label: i for i, label in enumerate(labels)}
    return np.array([index[name] for name in names.tolist()], dtype=np.int64)
