"""Column values of a table, as stored in a snapshot."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from trainshed.datasets.schema import Column
from trainshed.datasets.snapshots.dataset_store import encode_json_array
from trainshed.modalities.tabular.identity import (
    CellHashes,
    compute_row_keys,
    find_sorted_indices,
    is_key_in,
    select_matching_columns,
)

NO_GROUP = 0
MIN_CORRECTED_COLUMNS = 4


class Categorical(NamedTuple):
    """A dictionary-encoded text column."""

    categories: list[str]
    codes: np.ndarray
    """Each row's index into `categories`; int32, shape (row_count,)."""

    def take_rows(self, rows: np.ndarray) -> "Categorical":
        """Select `rows`, keeping only used categories, sorted so that file order has no effect."""
        codes = self.codes[rows]
        used = sorted(np.flatnonzero(np.bincount(codes)).tolist(), key=self.categories.__getitem__)
        new_codes = np.zeros(len(self.categories), np.int32)
        new_codes[used] = np.arange(len(used))
        return Categorical([self.categories[code] for code in used], new_codes[codes])

    def decode_strings(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.array(self.categories, object)[self.codes[rows]]


Features = dict[Column, np.ndarray | Categorical]


def get_missing_mask(values: np.ndarray | Categorical) -> np.ndarray:
    if isinstance(values, Categorical):
        return np.array([not value for value in values.categories], bool)[values.codes]
    return np.isnan(values)


def build_structured_array(fields: Mapping[Column, np.ndarray]) -> np.ndarray:
    """Build model input of shape (row_count,): float32 numeric fields, object text fields."""
    dtype = [(column.name, object if column.kind == "text" else np.float32) for column in fields]
    rows = np.zeros(len(next(iter(fields.values()))), dtype)
    for column, values in fields.items():
        rows[column.name] = values
    return rows


def hash_cells(columns: Mapping[Column, np.ndarray | Categorical]) -> CellHashes:
    """Return one uint32 per cell: the CRC-32 of text, or the bit pattern of a float32."""
    return {
        column: np.array([zlib.crc32(text.encode()) for text in values.categories], np.uint32)[
            values.codes
        ]
        if isinstance(values, Categorical)
        else values.view(np.uint32)
        for column, values in columns.items()
    }


@dataclass(frozen=True)
class TableValues:
    columns: dict[Column, np.ndarray | Categorical]
    """Current features, and those that earlier models may need. NaN and zero are canonical."""
    key_columns: tuple[Column, ...]
    """Rows that are equal in these columns are duplicates."""
    groups: np.ndarray
    """The hash of each row's declared group, or `NO_GROUP`; uint64, shape (row_count,)."""

    @cached_property
    def cell_hashes(self) -> CellHashes:
        return hash_cells(self.columns)

    def take_rows(self, rows: np.ndarray) -> Self:
        columns = {
            column: values.take_rows(rows) if isinstance(values, Categorical) else values[rows]
            for column, values in self.columns.items()
        }
        return replace(self, columns=columns, groups=self.groups[rows])

    def to_structured_array(self, columns: Sequence[Column], indices: np.ndarray) -> np.ndarray:
        """Return the rows at `indices` as a structured array with one field per column."""
        selected = {column: self.columns[column] for column in columns}
        return build_structured_array(
            {
                column: values.decode_strings(indices)
                if isinstance(values, Categorical)
                else values[indices]
                for column, values in selected.items()
            }
        )

    def compute_matching_keys(self, previous: "TableValues") -> tuple[np.ndarray, np.ndarray]:
        """Return uint64 keys for these rows and for `previous`, equal where the rows match."""
        previous_hashes = {column: previous.cell_hashes[column] for column in previous.key_columns}
        if columns := select_matching_columns(self.cell_hashes, self.key_columns, previous_hashes):
            return compute_row_keys(self.cell_hashes, columns), compute_row_keys(
                previous_hashes, columns
            )
        return compute_row_keys(self.cell_hashes, self.key_columns), compute_row_keys(
            previous_hashes, previous.key_columns
        )

    def find_edited_rows(self, previous: "TableValues", id_column: Column) -> np.ndarray:
        """Return each row's index in `previous`, or -1; shape (row_count,).

        The id must be equal, and so must half of the other cells, since exports renumber rows.
        """
        ids = previous.cell_hashes[id_column]
        order = np.argsort(ids)
        matches = np.append(order, -1)[find_sorted_indices(self.cell_hashes[id_column], ids[order])]
        shared = [c for c in self.key_columns if c != id_column and c in previous.columns]
        equal_counts = sum(self.cell_hashes[c] == previous.cell_hashes[c][matches] for c in shared)
        return np.where(2 * equal_counts >= max(len(shared), 1), matches, -1)

    def find_corrected_rows(self, previous: "TableValues") -> np.ndarray:
        """Return each row's index in `previous`, or -1; shape (row_count,).

        A new row matches a removed one that differs from it in exactly one cell.
        """
        matches, columns = np.full(len(self.groups), -1), set(self.key_columns)
        if len(columns) < MIN_CORRECTED_COLUMNS or columns != set(previous.key_columns):
            return matches
        keys, previous_keys = self.compute_matching_keys(previous)
        added = np.flatnonzero(~is_key_in(keys, previous_keys))
        removed = np.flatnonzero(~is_key_in(previous_keys, keys))
        sides = [
            {column: values.cell_hashes[column][rows] for column in columns}
            for values, rows in ((self, added), (previous, removed))
        ]
        totals = [compute_row_keys(hashes, columns) for hashes in sides]
        for column in self.key_columns:  # a key is a sum over the columns
            new, old = (
                total - compute_row_keys(hashes, [column])
                for total, hashes in zip(totals, sides, strict=True)
            )
            order = np.argsort(old)
            found = find_sorted_indices(new, old[order])
            matches[added[found >= 0]] = removed[order[found[found >= 0]]]
        return matches

    def find_rows_in(self, previous: "TableValues", mask: np.ndarray) -> np.ndarray:
        """Return a bool mask of the rows that match, or share a group with, `previous[mask]`."""
        keys, previous_keys = self.compute_matching_keys(previous)
        groups = previous.groups[mask & (previous.groups != NO_GROUP)]
        return is_key_in(keys, previous_keys[mask]) | is_key_in(self.groups, groups)

    def to_arrays(self) -> dict[str, np.ndarray]:
        metadata = [
            {
                **column.model_dump(),
                "key": column in self.key_columns,
                "values": values.categories if isinstance(values, Categorical) else None,
            }
            for column, values in self.columns.items()
        ]
        return {
            "columns": encode_json_array(metadata),
            "groups": self.groups,
            **{
                f"column_{index}": values.codes if isinstance(values, Categorical) else values
                for index, values in enumerate(self.columns.values())
            },
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        columns: dict[Column, np.ndarray | Categorical] = {}
        key = []
        for index, metadata in enumerate(json.loads(arrays["columns"].tobytes())):
            column, array = (
                Column(name=metadata["name"], kind=metadata["kind"]),
                arrays[f"column_{index}"],
            )
            columns[column] = (
                Categorical(metadata["values"], array) if column.kind == "text" else array
            )
            key += [column] * metadata["key"]
        return cls(columns, tuple(key), arrays["groups"])
