"""An immutable set of examples: pixels or values, labels, splits and groups."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from pydantic import BaseModel

from trainshed.config.targets import DEFAULT_TARGET_NAME
from trainshed.datasets.labels import SPLITS, TEST, TRAIN, Target
from trainshed.datasets.schema import (
    MAX_WHITE_LEVEL,
    Column,
    InputSchema,
    InputShape,
    get_modality_name,
    get_target_slices,
)
from trainshed.datasets.snapshots.dataset_store import FORMAT_VERSION, DatasetStore
from trainshed.datasets.snapshots.example_index import ClassChanges, ExampleIndex, ExampleMatch
from trainshed.datasets.snapshots.summary import SnapshotSummary


class InputArray(Protocol):
    """An array of examples, or an on-disk equivalent."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Examples:
    """The examples of one split. Every array has one row per example."""

    ids: np.ndarray
    """Content ids, stable across snapshots and file renames."""
    inputs: np.ndarray
    labels: np.ndarray
    """Int64 indices into the snapshot's `classes`."""
    groups: np.ndarray
    """Int64 group ids, shared by duplicates and by members of a declared group."""
    target_labels: np.ndarray
    """Int64, shape (n, targets); column 0 is `labels`. -1 marks a missing label."""
    truths: tuple[np.ndarray, ...]
    """Each target's `EncodedTarget.truth`. Unless it has classes, `labels` are only strata."""

    def __len__(self) -> int:
        return len(self.ids)


class SnapshotRecord(BaseModel, frozen=True):
    """The content of `snapshot.json`. Overwritten when only file names or the image size change."""

    format: int = FORMAT_VERSION
    classes: tuple[str, ...]
    shape: tuple[int, ...]
    source: str
    table: str
    """The SHA-256 of the examples' arrays."""
    index: str
    """The key of index.csv, relative to the snapshot's directory."""
    summary: SnapshotSummary
    targets: tuple[Target, ...] = ()
    """May be empty if there is a single target."""
    columns: tuple[Column, ...] = ()
    values: str | None = None
    """The SHA-256 of a table's values."""
    white: int = MAX_WHITE_LEVEL
    detail_size: tuple[int, int] | None = None
    """The height and width at which images are also stored for candidates that need detail."""
    time_column: str | None = None
    """The column by which the splits are chronological."""

    @property
    def modality(self) -> str:
        return get_modality_name(has_columns=bool(self.columns))

    @classmethod
    def load(cls, dataset_store: DatasetStore, snapshot_id: str) -> Self:
        key = dataset_store.get_key("snapshots", snapshot_id, "snapshot.json")
        return cls(**dataset_store.read_record(key))


class Snapshot(ABC):
    """Each modality has a subclass, which gives access to the input values."""

    def __init__(
        self,
        dataset_store: DatasetStore,
        snapshot_id: str,
        record: SnapshotRecord,
        shape: InputShape | None = None,
    ) -> None:
        self._dataset_store, self.record, self.modality = dataset_store, record, record.modality
        self.project, self.id = dataset_store.project, snapshot_id
        self.classes, self.source, self.summary = record.classes, record.source, record.summary
        self.targets = record.targets or (Target(DEFAULT_TARGET_NAME, record.classes),)
        self.columns, self.white_level = record.columns, record.white
        self.shape: InputShape = shape or record.shape
        self.index_key = dataset_store.get_key("snapshots", snapshot_id, record.index)
        self._examples: dict[str, Examples] = {}

    @classmethod
    def write(
        cls,
        dataset_store: DatasetStore,
        snapshot_id: str,
        example_index: ExampleIndex,
        index_csv: bytes,
        **record_fields: Any,
    ) -> Self:
        """Store a snapshot. Blobs that `record_fields` reference must already be stored."""
        record = SnapshotRecord(
            classes=example_index.classes,
            targets=example_index.targets,
            table=dataset_store.write_arrays(example_index.to_arrays()),
            index=f"{hashlib.sha256(index_csv).hexdigest()[:8]}/index.csv",
            **record_fields,
        )
        snapshot = cls(dataset_store, snapshot_id, record)
        snapshot.example_index = example_index
        dataset_store.store.write(snapshot.index_key, index_csv)
        content = record.model_dump_json().encode()
        dataset_store.store.write(
            dataset_store.get_key("snapshots", snapshot_id, "snapshot.json"), content
        )
        return snapshot

    @property
    def output_count(self) -> int:
        """The total number of outputs over all targets."""
        return sum(len(target.output_names) for target in self.targets)

    @property
    def target_slices(self) -> list[slice]:
        """Each target's slice of the model's outputs."""
        return get_target_slices(target.output_names for target in self.targets)

    @cached_property
    def example_index(self) -> ExampleIndex:
        return ExampleIndex.from_arrays(self._dataset_store.read_arrays(self.record.table))

    def get_examples(self, split: str) -> Examples:
        if split not in self._examples:
            example_index, rows = self.example_index, self._get_split_indices(split)
            inputs = np.array([example_index.inputs[row] for row in rows.tolist()], str)
            labels, groups, target_labels = (
                column[rows].astype(np.int64)
                for column in (
                    example_index.labels,
                    example_index.groups,
                    example_index.stack_target_labels(),
                )
            )
            truths = tuple(encoded.truth[rows] for encoded in example_index.encoded_targets)
            self._examples[split] = Examples(
                self._ids[rows], inputs, labels, groups, target_labels, truths
            )
        return self._examples[split]

    @abstractmethod
    def get_model_inputs(self, schema: InputSchema, split: str) -> InputArray:
        """Return the inputs of `split` as `schema` declares, in the order of `get_examples`."""

    @abstractmethod
    def match_examples(self, older: Self) -> ExampleMatch:
        """Match this snapshot's examples to those of `older`."""

    @abstractmethod
    def find_groups_in(self, older: Self, mask: np.ndarray) -> np.ndarray:
        """Return the ids of the groups with a member among the examples `mask` of `older`."""

    def find_missing_columns(self, schema: InputSchema) -> list[str]:
        """Return the names of the columns in `schema` that this snapshot does not store."""
        return []

    def has_shape(self, shape: InputShape) -> bool:
        """Return whether the inputs are stored, or can be produced, at `shape`."""
        return True

    def list_blobs(self) -> list[str]:
        """Return the SHA-256 of each blob that this snapshot references."""
        return [self.record.table]

    def get_unseen_mask(self, older: Self) -> np.ndarray:
        """Return a bool mask of shape (test examples,) that selects those unseen by `older`.

        An example is seen if it, a duplicate or a group member was in training or validation.
        If only this snapshot is chronological, all examples of `older` count as seen, because its
        training examples are their neighbours in time.
        """
        example_index = self.example_index
        seen = (older.example_index.splits != TEST) | self._has_new_time_column(older)
        seen_groups = self.find_groups_in(older, seen)
        return ~np.isin(example_index.groups[example_index.splits == TEST], seen_groups)

    def find_retired_columns(self, schema: InputSchema) -> set[str]:
        """Return the names of the columns of `schema` that are not inputs in this snapshot."""
        return {column.name for column in schema.columns} - {column.name for column in self.columns}

    def has_more_data(self, older: Self) -> bool:
        """Return whether the training split has examples that `older` lacks."""
        is_train, older_splits = self.example_index.splits == TRAIN, older.example_index.splits
        if is_train.sum() > np.sum(older_splits == TRAIN):  # avoids matching the examples
            return True
        known_groups = self.find_groups_in(older, np.ones(len(older_splits), bool))
        return not np.isin(self.example_index.groups[is_train], known_groups).all()

    def count_class_changes(self, older: Self) -> dict[str, ClassChanges]:
        """Count the relabelled and removed examples of each class of `older`.

        A new time column withholds examples of `older`, so none then counts as removed.
        """
        changes = self.example_index.count_class_changes(
            older.example_index, self.match_examples(older)
        )
        if self._has_new_time_column(older):
            return {name: counts._replace(removed=0) for name, counts in changes.items()}
        return changes

    def _has_new_time_column(self, older: Self) -> bool:
        return self.record.time_column not in (None, older.record.time_column)

    @cached_property
    def _ids(self) -> np.ndarray:
        return self.example_index.compute_example_ids()

    def _get_split_indices(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.example_index.splits == SPLITS.index(split))
