"""Classes so small that they are more often a labelling error than a class."""

import numpy as np

MAX_TINY_RATIO = 0.05
"""Relative to the second-largest class, so the minority of two classes is never tiny."""
MAX_TINY_TRAIN_COUNT, MAX_TINY_VALIDATION_COUNT = 50, 10


def find_tiny_classes(counts: np.ndarray, max_count: int = MAX_TINY_TRAIN_COUNT) -> np.ndarray:
    """Return a bool mask over `counts`, the examples per class, shape (class_count,)."""
    return (counts < MAX_TINY_RATIO * np.sort(counts)[-2:][0]) & (counts < max_count)
