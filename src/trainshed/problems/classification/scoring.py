"""The scores of a classifier's predictions, overall and by class."""

from collections.abc import Iterable

import numpy as np

from trainshed.datasets.tiny_classes import find_tiny_classes
from trainshed.problems.classification.predictions import IndexedPredictions
from trainshed.problems.evidence import Estimate
from trainshed.problems.metric_registry import METRICS, compute_metric_values
from trainshed.problems.predictions import Predictions
from trainshed.problems.scores import ClassScores, Scores

# Largest-to-smallest class ratio from which accuracy masks errors on the minority class.
IMBALANCE_RATIO = 2
# The matrix is quadratic in the class count, and is stored and loaded with every result.
MAX_CONFUSION_MATRIX_CLASSES = 256


def compute_scores(predictions: Predictions) -> Scores:
    """Compute all metrics for one model on one split. A ratio with a zero denominator is 0."""
    if not len(predictions):
        raise ValueError("`predictions` holds no example; expected at least one.")
    indexed = IndexedPredictions.from_predictions(predictions)
    return Scores(
        **compute_metric_values("classification", indexed),
        examples=len(predictions),
        per_class=ClassScores.from_counts(indexed.labels, *indexed.count_outcomes()),
        labels=list(indexed.labels),
        confusion=_compute_confusion_matrix(indexed),
    )


def estimate_recall(predictions: IndexedPredictions, label: int, groups: np.ndarray) -> Estimate:
    """Return the recall of class index `label` with its 95% interval."""
    rows = predictions.truth == label
    return METRICS["accuracy"].estimate(predictions.select_rows(rows), groups[rows])


def select_default_metric(class_counts: Iterable[int]) -> str:
    """Return balanced accuracy if the classes that are not tiny are imbalanced, else accuracy."""
    sizes = np.array([count for count in class_counts if count])
    sizes = sizes[~find_tiny_classes(sizes)]
    return "balanced_accuracy" if max(sizes) >= IMBALANCE_RATIO * min(sizes) else "accuracy"


def _compute_confusion_matrix(predictions: IndexedPredictions) -> list[list[int]]:
    label_count = len(predictions.labels)
    if label_count > MAX_CONFUSION_MATRIX_CLASSES:
        return []
    cells = np.bincount(
        predictions.truth * label_count + predictions.predicted, minlength=label_count * label_count
    )
    return cells.reshape(label_count, label_count).tolist()
