"""A closed-form classifier that measures how much of the label a set of columns predicts."""

from collections.abc import Collection, Hashable, Mapping

import numpy as np
from threadpoolctl import threadpool_limits

MAX_BIN_COUNT, MAX_WEIGHT_COUNT = 16, 1_000
FOLD_COUNT = 4
RIDGE_PENALTY = 5.0


def bin_numbers(values: np.ndarray) -> np.ndarray:
    """Return the quantile bin of each of `values`, shape (n,). Bin 0 is for NaN."""
    present = values[~np.isnan(values)]
    if not len(present):
        return np.zeros(len(values), int)
    edges = np.unique(present)
    if len(edges) > MAX_BIN_COUNT:
        edges = np.unique(np.quantile(present, np.arange(MAX_BIN_COUNT) / MAX_BIN_COUNT))
    return np.where(np.isnan(values), 0, np.searchsorted(edges, values, side="right"))


def bin_categories(codes: np.ndarray, bin_count: int = 4 * MAX_BIN_COUNT) -> np.ndarray:
    """Return the frequency rank of each of `codes`, shape (n,). Rare codes share the last bin."""
    _, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-counts, kind="stable")).clip(max=bin_count)[inverse]


class QuickModel[Key: Hashable]:
    """Cross-validated, class-balanced ridge regression on one-hot bins.

    `bins` maps each column to an int array of shape (n,), as are `labels` and `groups`.
    A group's rows share a fold.
    """

    def __init__(
        self, bins: Mapping[Key, np.ndarray], labels: np.ndarray, groups: np.ndarray
    ) -> None:
        self._bins = bins
        _, self._labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self.class_count = len(counts)
        self._weights = (len(labels) / self.class_count / counts)[self._labels]
        self._folds = np.unique(groups, return_inverse=True)[1] % FOLD_COUNT
        self.column_scores = {key: self._score_column(codes) for key, codes in bins.items()}
        """The balanced accuracy of each column alone."""

    def get_skill(self, score: float) -> float:
        """Rescale a balanced accuracy so that the random baseline is 0 and the maximum is 1."""
        return (score * self.class_count - 1) / (self.class_count - 1)

    @threadpool_limits.wrap(1, "blas")
    def compute_score(self, excluded: Collection[Key] = ()) -> float:
        """Return the balanced accuracy from the most predictive columns that are not `excluded`."""
        blocks, width = [np.ones((len(self._labels), 1), np.float32)], 0
        for key in sorted(self._bins, key=self.column_scores.__getitem__, reverse=True):
            bin_count = self._bins[key].max() + 1
            if key not in excluded and (width := width + bin_count) <= MAX_WEIGHT_COUNT:
                blocks.append(np.eye(bin_count, dtype=np.float32)[self._bins[key]])
        inputs = np.hstack(blocks)
        targets = np.eye(self.class_count, dtype=np.float32)[self._labels]
        weighted = inputs * self._weights[:, None].astype(np.float32)
        masks = [self._folds == fold for fold in range(FOLD_COUNT)]
        grams = [weighted[mask].T @ inputs[mask] for mask in masks]
        total = np.sum(grams, axis=0) + RIDGE_PENALTY * np.eye(inputs.shape[1])
        predicted = np.empty_like(self._labels)
        for mask, gram in zip(masks, grams, strict=True):
            coefficients = np.linalg.solve(total - gram, weighted[~mask].T @ targets[~mask])
            predicted[mask] = (inputs[mask] @ coefficients).argmax(axis=1)
        return float(np.average(predicted == self._labels, weights=self._weights))

    def _score_column(self, codes: np.ndarray) -> float:
        shape = (FOLD_COUNT, codes.max() + 1, self.class_count)
        cells = np.ravel_multi_index((self._folds, codes, self._labels), shape)
        votes = np.bincount(cells, self._weights, np.prod(shape)).reshape(shape)
        predicted = (votes.sum(axis=0) - votes).argmax(axis=2)[self._folds, codes]
        return float(np.average(predicted == self._labels, weights=self._weights))
