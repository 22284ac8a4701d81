"""Detect identifier columns, and select the columns whose values identify a row."""

import re
from collections.abc import Sequence

import numpy as np

from trainshed.datasets.schema import Column
from trainshed.datasets.targets import EncodedTarget
from trainshed.modalities.tabular.identity import CellHashes, compute_row_keys, count_distinct
from trainshed.modalities.tabular.values import Categorical, Features, hash_cells

MIN_ROWS = 20
MIN_UNIQUE_FRACTION = 0.95
ID_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|no|nr|number|key|index|row|serial)\W*$)|[a-z]I[dD]$"
)
MIN_ROWS_TO_SPLIT = 100
# Headers are never blank, so these names cannot collide with a table's.
LABEL_KEY, OCCURRENCE_KEY = Column(name=" ", kind="text"), Column(name="  ", kind="number")


def find_identifier_columns(features: Features, row_count: int) -> list[Column]:
    """Return the text or integer columns with a unique value for nearly every distinct row."""
    return [
        column
        for column, values in features.items()
        if row_count >= MIN_ROWS and _is_identifier(column, values, MIN_UNIQUE_FRACTION * row_count)
    ]


def select_key_columns(
    hashes: CellHashes, id_columns: Sequence[Column], row_count: int
) -> tuple[Column, ...]:
    """Return the columns that identify a row, excluding `id_columns` if possible.

    A duplicate with a new identifier is still a duplicate. Identifiers are included only if the
    other columns distinguish too few rows.
    """
    non_id_columns = tuple(column for column in hashes if column not in id_columns)
    if not id_columns or not non_id_columns:
        return tuple(hashes)
    distinct_count = count_distinct(compute_row_keys(hashes, non_id_columns))
    is_sufficient = distinct_count >= min(row_count / 2, MIN_ROWS_TO_SPLIT)
    return non_id_columns if is_sufficient else tuple(hashes)


def build_occurrence_keys(hashes: CellHashes, target: EncodedTarget) -> Features:
    """Return key columns that distinguish equal rows, if equal rows are expected by chance.

    That is so when the rows outnumber the possible combinations of values. New data then repeats
    the same combinations, so equal rows are independent examples rather than duplicates.
    """
    row_count, combination_count = len(target.labels), 1
    for cells in hashes.values():
        if (combination_count := combination_count * count_distinct(cells)) > row_count:
            return {}
    names, codes = np.unique(target.get_exact_labels(), return_inverse=True)
    labels = Categorical(names.astype(str).tolist(), codes.astype(np.int32))
    keys = compute_row_keys({**hashes, **hash_cells({LABEL_KEY: labels})}, [*hashes, LABEL_KEY])
    order = np.argsort(keys, kind="stable")
    occurrences = np.empty(row_count, np.float32)
    occurrences[order] = np.arange(row_count) - np.searchsorted(keys[order], keys[order])
    return {LABEL_KEY: labels, OCCURRENCE_KEY: occurrences}


def has_only_integers(values: np.ndarray) -> bool:
    """Return whether each of `values` is an integer or NaN."""
    return bool((np.isnan(values) | (values == np.round(values))).all())


def exceeds_integer_precision(values: np.ndarray) -> bool:
    """Return whether float32 may have merged distinct integers among `values`."""
    return bool(np.nanmax(np.abs(values), initial=0) > 2**24)


def _is_identifier(column: Column, values: np.ndarray | Categorical, min_distinct: float) -> bool:
    if isinstance(values, Categorical):
        return len(values.categories) >= min_distinct
    if column.kind == "time" or not has_only_integers(values):
        return False
    count = count_distinct(values.view(np.uint32))
    has_id_name = bool(ID_NAME_PATTERN.search(column.name))
    if has_id_name and exceeds_integer_precision(values):
        return True
    return count >= min_distinct and (
        has_id_name or np.nanmax(values) - np.nanmin(values) < 2 * count
    )
