"""Predictions with labels as indicator columns: the input of multi-label metrics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from trainshed.datasets.label_sets import encode_label_sets, split_label_set
from trainshed.problems.classification.predictions import MIN_PROBABILITY
from trainshed.problems.metric import Linearisation
from trainshed.problems.predictions import Predictions


@dataclass(frozen=True)
class IndicatorPredictions:
    """Arrays have shape (example_count, label_count); `truth` and `predicted` are bool.

    `labels` lists the model's labels first. The others have probability 0.
    """

    labels: tuple[str, ...]
    known_count: int
    truth: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def from_predictions(cls, predictions: Predictions) -> Self:
        present = {
            name for text in set(predictions.truth.tolist()) for name in split_label_set(text)
        }
        unknown = sorted(present.difference(predictions.classes))
        labels = (*predictions.classes, *unknown)
        truth, predicted = (
            encode_label_sets([*map(split_label_set, texts.tolist())], labels)
            for texts in (predictions.truth, predictions.predicted)
        )
        probabilities = np.pad(predictions.probabilities, ((0, 0), (0, len(unknown))))
        return cls(labels, len(predictions.classes), truth, predicted, probabilities)

    def compute_log_losses(self) -> np.ndarray:
        """Return Σ −ln max(p(true decision), 1e-7) over the labels, float64 (example_count,)."""
        probabilities = np.where(self.truth, self.probabilities, 1 - self.probabilities)
        return -np.log(probabilities.clip(MIN_PROBABILITY)).sum(axis=1, dtype=float)

    def average_over_labels(self, linearise: Callable[[int], Linearisation]) -> Linearisation:
        present = np.flatnonzero(self.truth.any(axis=0)).tolist()
        value, influence = 0.0, np.zeros(len(self.truth))
        for result in map(linearise, present):
            value, influence = value + result.value, influence + result.influence
        return Linearisation(value / max(1, len(present)), influence / max(1, len(present)))

    def linearise_f1(self, labels: list[int] | slice) -> Linearisation:
        """Return the F1 score of the pooled decisions for `labels`."""
        truth, predicted = self.truth[:, labels], self.predicted[:, labels]
        hits, totals = (
            2 * (truth & predicted).sum(axis=1),
            truth.sum(axis=1) + predicted.sum(axis=1),
        )
        total = max(1, totals.sum())
        return Linearisation(hits.sum() / total, (hits - hits.sum() / total * totals) / total)

    def linearise_average_precision(self, label: int) -> Linearisation:
        """Return the mean, over the label's examples, of the precision at their probability."""
        truth = self.truth[:, label]
        _, ranks = np.unique(-self.probabilities[:, label], return_inverse=True)
        positives, counts = np.bincount(ranks, truth), np.cumsum(np.bincount(ranks))
        precisions = np.cumsum(positives) / counts
        value = positives @ precisions / positives.sum()
        # An example also changes the precision at every threshold below its probability.
        gains, losses = (
            np.cumsum((positives * factor / counts)[::-1])[::-1][ranks]
            for factor in (1, precisions)
        )
        influence = truth * (precisions[ranks] - value + gains) - losses
        return Linearisation(float(value), influence / positives.sum())
