"""Find the column that holds the time of each row."""

from collections.abc import Mapping, Sequence

import numpy as np

from trainshed.common.finding_kinds.time import DATE_ATTRIBUTE
from trainshed.config.data import NO_TIME_COLUMN, DataSettings
from trainshed.datasets.io.time_columns import (
    ExampleTimes,
    has_dates,
    has_timestamp_name,
    parse_if_times,
    read_example_times,
    select_time_column,
)
from trainshed.datasets.schema import Column
from trainshed.datasets.snapshots.summary import Note
from trainshed.modalities.tabular.parsing.column_types import MultiFileColumn
from trainshed.modalities.tabular.parsing.frame import TableFrame
from trainshed.modalities.tabular.values import Categorical


def read_row_times(
    frames: Sequence[TableFrame],
    features: Mapping[Column, np.ndarray | Categorical],
    settings: DataSettings,
    previous_name: str | None,
    notes: list[Note],
) -> ExampleTimes | None:
    """Return the times of `time_column`, or of the detected column; append findings to `notes`."""

    def require_column(name: str) -> MultiFileColumn:
        remedy = "Check `time_column`."
        return MultiFileColumn([(frame, frame.require_column(name, remedy)) for frame in frames])

    if settings.time_column == NO_TIME_COLUMN:
        return None
    if settings.time_column:
        column = require_column(settings.time_column)
        return read_example_times(
            column.name, column.read_text(), settings.date_order, column.describe_row_location
        )

    numbers = {
        column.name: values
        for column, values in features.items()
        if column.kind == "number" and isinstance(values, np.ndarray)
    }
    candidates = {name: values for name, values in numbers.items() if has_timestamp_name(name)}
    # A column that is not a model input can still order the rows.
    for name in [
        *(column.name for column in features if column.kind == "time"),
        *settings.ignore,
        *filter(None, [settings.file_column, settings.group]),
    ]:
        if not all(frame.has_text(str(name)) for frame in frames):
            continue
        column = require_column(str(name))
        parsed = parse_if_times(column.name, column.read_text(), settings.date_order)
        if parsed and has_dates(parsed.seconds):
            candidates[column.name] = parsed.seconds
    if selected := select_time_column(candidates, numbers.values(), previous_name):
        return ExampleTimes(selected, candidates[selected].astype(np.float64))
    notes += [
        DATE_ATTRIBUTE.create_finding(
            f"The column {name!r} is taken as an attribute, not as the time of each row, so the "
            "splits are not chronological.",
            name,
        )
        for name in candidates
    ]
    return None
