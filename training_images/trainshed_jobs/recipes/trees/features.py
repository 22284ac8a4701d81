"""The numeric features that trees split on."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

from trainshed_jobs.modalities.tabular.encoding import ColumnInputs, concatenate_features
from trainshed_jobs.runtime.backend import keras, ops

MAX_INDICATOR_COUNT = 16
"""A column's most frequent categories get an indicator each. With more, it gets statistics too."""
MAX_STATISTIC_COUNT = 4
STATISTIC_FOLD_COUNT = 5
PRIOR_ROW_COUNT = 5
"""A category's target statistics are shrunk as if it had this many more average rows."""


@dataclass(frozen=True)
class TreeFeatures:
    """Numbers as they are; for a category, indicators and its mean targets (target encoding)."""

    numeric_count: int
    lookup_tables: list[np.ndarray]
    """For each text column, its features by category code: float32 (code_count, width)."""
    train: np.ndarray
    """The features of the rows given to `fit`, float32 (n, feature_count)."""

    @classmethod
    def fit(
        cls,
        columns: ColumnInputs,
        encoded: np.ndarray,
        targets: np.ndarray,
        groups: np.ndarray,
        rng: np.random.Generator,
    ) -> Self:
        """`encoded` is (n, column_count), `targets` is (n, width) and `groups` is int (n,).

        A training row's statistics exclude its own fold, so that they do not leak its label.
        """
        numeric_count, width = len(columns.numeric_values), targets.shape[1]
        projection = rng.standard_normal((width, np.clip(width - 1, 1, MAX_STATISTIC_COUNT)))
        projected = targets @ projection.astype(np.float32)
        projected -= projected.mean(axis=0)
        folds = rng.integers(STATISTIC_FOLD_COUNT, size=groups.max() + 1)[groups]
        lookup_tables, parts = [], [encoded[:, :numeric_count]]
        for index, vocabulary in enumerate(columns.vocabularies.values(), numeric_count):
            codes, code_count = encoded[:, index].astype(int), len(vocabulary) + 1
            table = np.eye(code_count, min(code_count, 1 + MAX_INDICATOR_COUNT), dtype=np.float32)
            parts.append(table[codes])
            if len(vocabulary) > MAX_INDICATOR_COUNT:
                parts.append(np.empty_like(projected))
                for fold in range(STATISTIC_FOLD_COUNT):
                    is_held_out = folds == fold
                    parts[-1][is_held_out] = _compute_statistics(
                        codes[~is_held_out], projected[~is_held_out], code_count
                    )[codes[is_held_out]]
                table = np.hstack([table, _compute_statistics(codes, projected, code_count)])
            lookup_tables.append(table)
        return cls(numeric_count, lookup_tables, np.hstack(parts))

    def build_features(self, encoded: Any) -> Any:
        """Map the Keras tensor `encoded`, (n, column_count), to (n, feature_count)."""
        parts = [encoded[:, : self.numeric_count]] if self.numeric_count else []
        for index, table in enumerate(self.lookup_tables, self.numeric_count):
            parts.append(ops.take(table, ops.cast(encoded[:, index], "int32"), axis=0))
        return keras.layers.Identity()(concatenate_features(parts))


def _compute_statistics(codes: np.ndarray, targets: np.ndarray, code_count: int) -> np.ndarray:
    """Return the shrunk mean of the centred `targets` by code, float32 (code_count, width)."""
    membership = scipy.sparse.coo_array(
        (np.ones(len(codes)), (codes, np.arange(len(codes)))), (code_count, len(codes))
    )
    counts = np.bincount(codes, minlength=code_count)[:, None]
    return (membership @ targets / (counts + PRIOR_ROW_COUNT)).astype(np.float32)


def get_max_feature_count(columns: ColumnInputs) -> int:
    return len(columns.numeric_values) + sum(
        min(len(vocabulary), MAX_INDICATOR_COUNT) + 1 + MAX_STATISTIC_COUNT
        for vocabulary in columns.vocabularies.values()
    )
