"""Convert a Python caller's table to a file, so that it is parsed like any other."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from trainshed.common.errors import InputError
from trainshed.modalities.tabular.inputs import RowBatch, build_row_batch, read_row_batches
from trainshed.problems.model_card import ModelCard


def read_row_objects(inputs: Any, card: ModelCard) -> Iterator[RowBatch]:
    """Yield the rows of a table in memory, of mappings, or of the files at paths."""
    if get_table_columns(inputs) is not None:
        with tempfile.TemporaryDirectory(prefix="trainshed-") as directory:
            file, start = write_table_source(inputs, None, "", Path(directory)), 0
            for batch in read_row_batches(str(file), card.columns, id_column=card.id_column):
                yield replace(batch, inputs=[*map(str, range(start, start + len(batch)))])
                start += len(batch)
        return
    if hasattr(inputs, "to_dict") and all(isinstance(name, str) for name in inputs.to_dict()):
        inputs = inputs.to_dict()  # one row of a data frame
    is_single = isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable)
    items = [inputs] if is_single else list(inputs)
    if all(isinstance(item, Mapping) for item in items):
        yield build_row_batch(items, card.columns)
    elif all(isinstance(item, str | os.PathLike) for item in items):
        yield from read_row_batches(
            [*map(os.fspath, items)], card.columns, id_column=card.id_column
        )
    else:
        raise InputError(
            "The model takes a table: a data frame, paths, or mappings from column to value. "
            f"Found {', '.join(sorted({type(item).__name__ for item in items}))}."
        )


def get_table_columns(inputs: Any) -> dict[str, Any] | None:
    """Return the columns by name of a data frame, an Arrow table, a mapping or a matrix, or None.

    A matrix's columns are named x0, x1 and so on.
    """
    if isinstance(inputs, np.ndarray) and inputs.dtype.names:
        return {name: inputs[name] for name in inputs.dtype.names}
    if isinstance(inputs, np.ndarray) and inputs.ndim == 2:
        return {f"x{index}": column for index, column in enumerate(inputs.T)}
    if isinstance(inputs, Mapping):
        has_columns = inputs and all(np.ndim(cells) == 1 for cells in inputs.values())
        return {str(name): cells for name, cells in inputs.items()} if has_columns else None
    if (names := getattr(inputs, "column_names", getattr(inputs, "columns", None))) is None:
        return None
    if len(set(map(str, names))) < len(names):
        raise InputError(f"The table has duplicate column names: {', '.join(map(str, names))}.")
    return {str(name): inputs[name] for name in names}


def write_table_source(
    inputs: Any, labels: Sequence[str] | None, label_column: str, directory: Path
) -> Path | None:
    """Write `inputs` and `labels` as a Parquet file in `directory`; return None for a non-table."""
    columns = get_table_columns(inputs)
    if columns is None and len(inputs) and all(isinstance(row, Mapping) for row in inputs):
        names = dict.fromkeys(name for row in inputs for name in row)
        columns = {str(name): [row.get(name) for row in inputs] for name in names}
    if columns is None:
        return None
    if labels is not None:
        columns[label_column] = labels
    if len(lengths := {len(cells) for cells in columns.values()}) > 1:
        raise InputError(f"The columns and `labels` differ in length: {sorted(lengths)}.")
    table = pa.table({name: _convert_cells(cells) for name, cells in columns.items()})
    parquet.write_table(table, directory / "rows.parquet")
    return directory / "rows.parquet"


def _convert_cells(cells: Any) -> pa.Array:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    try:
        array = pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # mixed types are parsed as a CSV's cells are
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
    return array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array
