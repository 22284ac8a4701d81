"""The split ledger of a table: every row and group that a project has assigned to a split."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from trainshed.datasets.labels import UNASSIGNED
from trainshed.datasets.schema import Column
from trainshed.datasets.snapshots.dataset_store import DatasetStore, encode_json_array
from trainshed.datasets.snapshots.ledger import LedgerEntry
from trainshed.modalities.tabular.identity import (
    CellHashes,
    compute_row_keys,
    find_sorted_indices,
    is_key_in,
    select_matching_columns,
)
from trainshed.modalities.tabular.values import NO_GROUP, TableValues

UNKNOWN_SPLIT = np.int8(np.iinfo(np.int8).max)
"""Greater than any split, so that the minimum of several splits is the one nearest to training."""
MAX_STALE_ROW_RATIO = 2
FULL_SCHEMA_COUNT = 3
"""Older key schemas keep only the rows that a newer one lacks, or the ledger would grow with every
change of columns."""


class KeySchema(NamedTuple):
    """The distinct rows, with their splits, recorded under one set of key columns."""

    cell_hashes: CellHashes
    splits: np.ndarray

    def find_recorded_splits(self, values: TableValues) -> np.ndarray:
        """Return each row's recorded split or `UNKNOWN_SPLIT`; int8, shape (row_count,)."""
        splits = np.full(len(values.groups), UNKNOWN_SPLIT)
        if self.cell_hashes.keys() <= values.cell_hashes.keys():
            splits = self._match_splits(set(self.cell_hashes), values)
        if (splits == UNKNOWN_SPLIT).any():
            columns = select_matching_columns(
                values.cell_hashes, values.key_columns, self.cell_hashes
            )
            if columns and columns != set(self.cell_hashes):
                splits = np.where(
                    splits == UNKNOWN_SPLIT, self._match_splits(columns, values), splits
                )
        return splits

    def find_superseded_rows(self, hashes: CellHashes) -> np.ndarray:
        """Return a bool mask of the recorded rows for which `hashes` has a current version.

        Stale versions are dropped only once they accumulate, as when a column changes in every
        export. Until then they may be different rows that are merely similar.
        """
        identical, matching = (
            is_key_in(
                compute_row_keys(self.cell_hashes, columns), compute_row_keys(hashes, columns)
            )
            for columns in (hashes, select_matching_columns(hashes, hashes, self.cell_hashes))
        )
        row_count = len(next(iter(hashes.values())))
        return (
            matching
            if (matching & ~identical).sum() > MAX_STALE_ROW_RATIO * row_count
            else identical
        )

    def drop_rows(self, values: TableValues) -> "KeySchema":
        """Return the schema without the rows that match `values`."""
        hashes = self.cell_hashes
        if not (columns := select_matching_columns(values.cell_hashes, values.key_columns, hashes)):
            return self
        kept = ~is_key_in(
            compute_row_keys(hashes, columns), compute_row_keys(values.cell_hashes, columns)
        )
        return KeySchema({column: hashes[column][kept] for column in hashes}, self.splits[kept])

    def _match_splits(self, columns: set[Column], values: TableValues) -> np.ndarray:
        return _look_up_splits(
            compute_row_keys(values.cell_hashes, columns),
            compute_row_keys(self.cell_hashes, columns),
            self.splits,
        )


@dataclass
class RowLedger:
    """Recorded splits. Deleted rows stay recorded, so a restored row gets its split back."""

    key_schemas: list[KeySchema] = field(default_factory=list)
    historical_columns: list[Column] = field(default_factory=list)
    """Every column that any model of the project may have as an input."""
    groups: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    group_splits: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))

    def get_recorded_splits(self, values: TableValues, units: np.ndarray) -> np.ndarray:
        """Return, per unit, the split nearest to training recorded for its rows or groups.

        The result is int8 of shape (unit_count,), with `UNASSIGNED` for new units. Rows that become
        linked can therefore leave the test split, but never enter it.
        """
        recorded_splits = [schema.find_recorded_splits(values) for schema in self.key_schemas]
        recorded_splits.append(_look_up_splits(values.groups, self.groups, self.group_splits))
        unit_splits = np.full(units.max() + 1, UNKNOWN_SPLIT)
        np.minimum.at(unit_splits, units, np.min(recorded_splits, axis=0))
        return np.where(unit_splits == UNKNOWN_SPLIT, UNASSIGNED, unit_splits).astype(np.int8)

    def record_splits(self, values: TableValues, splits: np.ndarray) -> None:
        """Record `splits`, shape (row_count,), for the rows and groups of `values`."""
        self.historical_columns = list(dict.fromkeys([*self.historical_columns, *values.columns]))
        grouped = values.groups != NO_GROUP
        self.groups, first_indices = np.unique(
            np.concatenate([values.groups[grouped], self.groups]), return_index=True
        )
        self.group_splits = np.concatenate([splits[grouped], self.group_splits])[first_indices]

        hashes = {column: values.cell_hashes[column] for column in values.key_columns}
        other_schemas = []
        for schema in self.key_schemas:
            if schema.cell_hashes.keys() == hashes.keys():
                kept = ~schema.find_superseded_rows(hashes)
                hashes = {
                    c: np.concatenate([hashes[c], schema.cell_hashes[c][kept]]) for c in hashes
                }
                splits = np.concatenate([splits, schema.splits[kept]])
            else:
                other_schemas.append(schema)
        first_indices = np.unique(compute_row_keys(hashes, hashes), return_index=True)[1]
        if len(other_schemas) >= FULL_SCHEMA_COUNT and len(other_schemas) == len(self.key_schemas):
            other_schemas[-FULL_SCHEMA_COUNT] = other_schemas[-FULL_SCHEMA_COUNT].drop_rows(values)
        self.key_schemas = [
            *(schema for schema in other_schemas if len(schema.splits)),
            KeySchema(
                {column: hashes[column][first_indices] for column in hashes}, splits[first_indices]
            ),
        ]

    def save(self, dataset_store: DatasetStore) -> str:
        arrays = {
            "columns": encode_json_array(
                [column.model_dump() for column in self.historical_columns]
            ),
            "eras": encode_json_array(
                [
                    list(map(self.historical_columns.index, schema.cell_hashes))
                    for schema in self.key_schemas
                ]
            ),
            "groups": self.groups,
            "group_splits": self.group_splits,
        }
        for index, schema in enumerate(self.key_schemas):
            arrays[f"cells_{index}"] = np.stack(list(schema.cell_hashes.values()))
            arrays[f"splits_{index}"] = schema.splits
        return dataset_store.write_arrays(arrays)

    @classmethod
    def load(cls, dataset_store: DatasetStore, head: LedgerEntry) -> Self:
        arrays = head.load_arrays(dataset_store)
        columns = [Column(**fields) for fields in json.loads(arrays["columns"].tobytes())]
        schemas = [
            KeySchema(
                {
                    columns[index]: row
                    for index, row in zip(indices, arrays[f"cells_{n}"], strict=True)
                },
                arrays[f"splits_{n}"],
            )
            for n, indices in enumerate(json.loads(arrays["eras"].tobytes()))
        ]
        return cls(schemas, columns, arrays["groups"], arrays["group_splits"])


def _look_up_splits(keys: np.ndarray, known_keys: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Return, for each of `keys`, the minimum split of equal `known_keys`, or `UNKNOWN_SPLIT`."""
    order = np.lexsort((splits, known_keys))
    return np.append(splits[order], UNKNOWN_SPLIT)[find_sorted_indices(keys, known_keys[order])]
