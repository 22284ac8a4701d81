"""Reliability diagram: accuracy against predicted confidence."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from trainshed.problems.classification.predictions import IndexedPredictions
from trainshed.reporting.charts import Axis, Chart

# Bins narrow towards 1, where an accurate model has most of its predictions.
_BIN_EDGES = (0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.97, 1)


class ConfidenceBin(NamedTuple):
    low: float
    high: float
    examples: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class ReliabilityDiagram:
    bins: list[ConfidenceBin]

    @classmethod
    def from_predictions(cls, predictions: IndexedPredictions) -> Self:
        confidence, is_correct = predictions.get_confidence(), predictions.is_correct
        bin_indices = np.digitize(confidence, _BIN_EDGES[1:-1])
        masks = {int(i): bin_indices == i for i in np.unique(bin_indices)}
        return cls(
            [
                ConfidenceBin(
                    _BIN_EDGES[i],
                    _BIN_EDGES[i + 1],
                    rows.sum(),
                    confidence[rows].mean(),
                    is_correct[rows].mean(),
                )
                for i, rows in masks.items()
            ]
        )

    @property
    def calibration_error(self) -> float:
        """Expected calibration error: the weighted mean of |confidence − accuracy|."""
        gaps = [abs(bucket.confidence - bucket.accuracy) for bucket in self.bins]
        return float(np.average(gaps, weights=[bucket.examples for bucket in self.bins]))

    @property
    def chart(self) -> Chart:
        lines = {
            "ideal": [(0.0, 0.0), (100.0, 1.0)],
            "train": [(100 * bucket.confidence, bucket.accuracy) for bucket in self.bins],
        }
        return Chart(
            "Accuracy", Axis.from_values([0, 100]), Axis.from_values([0, 1]), lines, percent=True
        )
