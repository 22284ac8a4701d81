"""Read table rows for prediction."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.common.database_locations import is_database_location
from trainshed.common.errors import InputError
from trainshed.common.finding import emit_findings
from trainshed.common.finding_kinds.prediction import MISSING_ID_COLUMN
from trainshed.config.reading import DEFAULT_READING, ReadingSettings
from trainshed.datasets.io.times import convert_to_days, parse_times
from trainshed.datasets.schema import Column, DateOrder
from trainshed.modalities.tabular.parsing.files import find_table_files, get_non_table_findings
from trainshed.modalities.tabular.parsing.frame import TableFrame
from trainshed.modalities.tabular.parsing.numbers import describe_invalid_number
from trainshed.modalities.tabular.parsing.sheets import read_frames
from trainshed.modalities.tabular.parsing.text import normalize_text, parse_categories
from trainshed.modalities.tabular.sources.sql_query import fetch_query_result
from trainshed.modalities.tabular.values import build_structured_array


@dataclass(frozen=True)
class RowBatch:
    inputs: list[str]
    errors: list[str | None]
    """Per row, why it cannot be predicted, or None. Such rows are still present in `rows`."""
    rows: np.ndarray
    ids: list[str] | None = None
    """The cells of the id column, if one was requested; "" where a file lacks it."""

    def __len__(self) -> int:
        return len(self.inputs)


def read_row_batches(
    location: str | Sequence[str],
    columns: Sequence[Column],
    allowed_locations: Sequence[str] | None = None,
    settings: ReadingSettings = DEFAULT_READING,
    id_column: str | None = None,
) -> Iterator[RowBatch]:
    """Yield the rows of the tables at or below `location`, in order, a few MB per batch."""
    locations = [location] if isinstance(location, str) else location
    other_file_names: list[str] = []
    if len(locations) == 1 and is_database_location(locations[0]):
        files = [fetch_query_result(locations[0], settings.query, allowed_locations)]
    else:
        files, other_file_names = find_table_files(locations, allowed_locations, settings)
    has_rows, has_ids = False, True
    emit_findings(get_non_table_findings(other_file_names))
    for file in files:
        file = file._replace(partition_path=file.location)  # one partition may be predicted alone
        frames = read_frames(file, [column.name for column in columns])
        header = next(frames)
        if id_column and has_ids and not (has_ids := header.has_text(id_column)):
            message = f"{header.file_name} has no column {id_column!r}, so its rows have no id."
            emit_findings([MISSING_ID_COLUMN.create_finding(message, id_column)])
        for batch in convert_frames(chain([header], frames), columns, id_column):
            has_rows = True
            yield batch
    if not has_rows:
        raise InputError(f"{', '.join(locations)} has no rows below its header.")


def convert_frames(
    frames: Iterable[TableFrame], columns: Sequence[Column], id_column: str | None = None
) -> Iterator[RowBatch]:
    """Yield a batch for each of one file's `frames` that has rows."""
    notation = None
    date_orders: dict[Column, DateOrder | None] = {}
    for frame in frames:
        names = _match_column_names(frame, columns)
        if len(frame):
            numbers = [name for column, name in names.items() if column.kind == "number"]
            notation = notation or frame.infer_number_format(numbers).number_format
            inputs = frame.get_row_names().to_pylist()
            frame = replace(frame, number_format=notation)
            batch = _convert_frame(frame, names, inputs, date_orders)
            yield replace(batch, ids=_read_ids(frame, id_column)) if id_column else batch


def build_row_batch(mappings: Iterable[Mapping[str, Any]], columns: Sequence[Column]) -> RowBatch:
    """Parse `mappings` like the rows of a file. The rows are named "0", "1" and so on."""
    rows = [{normalize_text(str(name)): value for name, value in row.items()} for row in mappings]
    cells: dict[str, list[str]] = {column.name: [] for column in columns}
    names_by_keys: dict[tuple[str, ...], dict[Column, str]] = {}
    for index, row in enumerate(rows):
        if (keys := tuple(row)) not in names_by_keys:
            header = TableFrame(f"Row {index}", np.empty(0), dict.fromkeys(keys))
            names_by_keys[keys] = _match_column_names(header, columns)
        for column, key in names_by_keys[keys].items():
            cells[column.name].append(_format_cell(row[key], column))
    arrays = {name: pa.array(values, pa.string()) for name, values in cells.items()}
    names = {column: column.name for column in columns}
    return _convert_frame(
        TableFrame("rows", np.arange(len(rows)), arrays), names, [*map(str, range(len(rows)))], {}
    )


def _read_ids(frame: TableFrame, id_column: str) -> list[str]:
    if not frame.has_text(id_column):
        return [""] * len(frame)
    return frame.read_text(str(frame.find_column(id_column))).to_pylist()


def _format_cell(value: Any, column: Column) -> str:
    if column.kind == "number" and isinstance(value, float | np.floating):
        return f"{value:.17e}"  # cannot be misread as having thousands separators
    return "" if value is None else str(value).strip()


def _match_column_names(frame: TableFrame, columns: Sequence[Column]) -> dict[Column, str]:
    required_names = {column.name for column in columns}
    remedy = "The model needs it; its cells may be empty."
    return {column: frame.require_column(column.name, remedy, required_names) for column in columns}


def _convert_frame(
    frame: TableFrame,
    names: dict[Column, str],
    inputs: list[str],
    date_orders: dict[Column, DateOrder | None],
) -> RowBatch:
    """`date_orders` carries the order that a file's dates imply from one frame to the next."""
    errors: list[str | None] = [None] * len(frame)
    for line, reason in frame.faults.items():
        errors[frame.line_numbers.searchsorted(line)] = reason
    fields = {}
    for column, name in names.items():
        if column.kind == "text":
            fields[column] = parse_categories(frame.read_text(name)).decode_strings()
            continue
        if column.kind == "time":
            text = frame.read_text(name)
            times = parse_times(text, date_orders.get(column, column.date_order))
            fields[column], date_orders[column] = convert_to_days(times.seconds), times.date_order
            for index in np.flatnonzero(times.invalid | times.ambiguous).tolist():
                errors[index] = errors[index] or times.describe_error(name, text, index)
            continue
        fields[column], non_numeric, ambiguous = frame.read_numbers(name)
        if len(invalid_rows := np.flatnonzero(non_numeric | ambiguous)):
            cells = frame.read_text(name).take(invalid_rows).to_pylist()
            for index, cell in zip(invalid_rows.tolist(), cells, strict=True):
                errors[index] = errors[index] or describe_invalid_number(
                    name, cell, ambiguous[index]
                )
    return RowBatch(inputs, errors, build_structured_array(fields))
