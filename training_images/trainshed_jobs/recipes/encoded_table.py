"""What the table recipes share: the encoded rows, the folds, and the form of a fitted model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from trainshed.datasets.labels import SPLITS
from trainshed.modalities.tabular.snapshot import TableSnapshot
from trainshed.recipes.settings import Settings
from trainshed_jobs.modalities.tabular.calendar_features import select_calendar_features
from trainshed_jobs.modalities.tabular.encoding import ColumnInputs
from trainshed_jobs.runtime.backend import keras, ops
from trainshed_jobs.runtime.inference import compute_outputs
from trainshed_jobs.training.cross_validation import assign_training_folds, count_folds

MAX_CATEGORIES, MIN_CATEGORY_COUNT = 1_000, 5


class Component(NamedTuple):
    """A fitted model that can be saved alone or blended with others."""

    name: str
    build_logits: Callable[[Any], Any]
    """Maps the encoder's output tensor to logits, (n, output_count)."""
    logits: dict[str, np.ndarray]
    """By held-out split. With cross-validation, "train" has the out-of-fold logits."""


@dataclass(frozen=True)
class EncodedTable:
    columns: ColumnInputs
    encoder: keras.Model
    """Maps the named columns to their unscaled numbers, followed by their category codes."""
    splits: dict[str, np.ndarray]
    """The encoder's output for each split, float32 (n, column_count)."""
    folds: np.ndarray | None
    """Each training row's cross-validation fold, or None without cross-validation."""

    @classmethod
    def from_snapshot(cls, snapshot: TableSnapshot, settings: Settings) -> Self:
        rows = {split: snapshot.get_rows(split) for split in SPLITS}
        calendar_features = select_calendar_features(snapshot.columns, rows)
        columns = ColumnInputs.from_rows(
            rows["train"], calendar_features, MAX_CATEGORIES, MIN_CATEGORY_COUNT
        )
        parts = [columns.stack_numeric_inputs()] if columns.numeric_values else []
        parts += [ops.cast(codes[:, None], "float32") for codes in columns.encode_categories()]
        encoder = columns.build_encoder(parts)
        splits = {split: compute_outputs(encoder, rows.pop(split)) for split in SPLITS}
        return cls(columns, encoder, splits, assign_training_folds(snapshot, settings))

    @property
    def fold_count(self) -> int:
        return count_folds(self.folds)
