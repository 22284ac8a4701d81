"""A snapshot of table rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from trainshed.common.errors import InputError
from trainshed.datasets.schema import Column, InputSchema
from trainshed.datasets.snapshots.example_index import ExampleMatch
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.modalities.tabular.values import TableValues


class TableSnapshot(Snapshot):
    @cached_property
    def values(self) -> TableValues:
        return TableValues.from_arrays(self._dataset_store.read_arrays(str(self.record.values)))

    def get_rows(self, split: str, columns: Sequence[Column] | None = None) -> np.ndarray:
        """Return a structured array of shape (n,), in the order of `get_examples`.

        It has one field per column; NaN or "" is a missing value. `columns` may be those of an
        earlier model, even if the project now ignores them.
        """
        columns = self.columns if columns is None else columns
        for column in columns:
            if column not in self.values.columns:
                raise InputError(
                    f"The model needs the column {column.name!r}, which {self.source} no longer "
                    "has. Restore it (`ignore` hides it from new models) until a model without "
                    "it is the champion, or use another project name."
                )
        return self.values.to_structured_array(columns, self._get_split_indices(split))

    def get_model_inputs(self, schema: InputSchema, split: str) -> np.ndarray:
        rows = self.get_rows(split, schema.columns)
        # A column is usually retired because it leaks, so an earlier model must not gain from it.
        for name in self.find_retired_columns(schema):
            rows[name] = np.random.default_rng(0).permutation(rows[name])
        return rows

    def match_examples(self, older: Self) -> ExampleMatch:
        return ExampleMatch.from_keys(*self.values.compute_matching_keys(older.values))

    def find_groups_in(self, older: Self, mask: np.ndarray) -> np.ndarray:
        return self.example_index.groups[self.values.find_rows_in(older.values, mask)]

    def find_missing_columns(self, schema: InputSchema) -> list[str]:
        return [column.name for column in schema.columns if column not in self.values.columns]

    def list_blobs(self) -> list[str]:
        return [*super().list_blobs(), str(self.record.values)]
