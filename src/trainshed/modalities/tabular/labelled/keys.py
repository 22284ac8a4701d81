"""Identify rows by the values that a model receives."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from trainshed.datasets.schema import Column
from trainshed.modalities.tabular.identity import compute_row_keys
from trainshed.modalities.tabular.parsing.text import encode_dictionary
from trainshed.modalities.tabular.values import Features, hash_cells


def compute_input_keys(rows: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Return the keys that a snapshot's equal rows have over `columns`, uint64 (row_count,)."""
    features: Features = {
        column: encode_dictionary(pa.array(rows[column.name], pa.string()))
        if column.kind == "text"
        else np.ascontiguousarray(rows[column.name])
        for column in columns
    }
    return compute_row_keys(hash_cells(features), columns)
