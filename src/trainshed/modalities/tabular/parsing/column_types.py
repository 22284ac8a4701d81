"""Infer whether a column is numeric, a time or categorical, from all of a table's files."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainshed.common.errors import InputError
from trainshed.common.finding_kinds.data import MIXED_TYPE_COLUMN
from trainshed.datasets.io.time_columns import check_times, parse_if_times
from trainshed.datasets.io.times import convert_to_days, parse_times
from trainshed.datasets.schema import Column, DateOrder
from trainshed.datasets.snapshots.summary import Note
from trainshed.modalities.tabular.identity import count_distinct
from trainshed.modalities.tabular.parsing.frame import TableFrame
from trainshed.modalities.tabular.parsing.numbers import ParsedNumbers, describe_invalid_number
from trainshed.modalities.tabular.parsing.text import parse_categories
from trainshed.modalities.tabular.values import Categorical

MAX_STRAY_TEXT_FRACTION = 0.1
MAX_STRAY_TEXT_VALUES, MIN_DISTINCT_NUMBERS = 5, 20
MIN_NUMERIC_TIME = 19_000_000
"""A lower bound on YYYYMMDD and Unix times."""


class MultiFileColumn(NamedTuple):
    """One column across several files, as (frame, column name in that file) pairs."""

    parts: Sequence[tuple[TableFrame, str]]

    @property
    def name(self) -> str:
        return self.parts[0][1]

    def read_text(self) -> pa.Array:
        return pa.concat_arrays([frame.read_text(name) for frame, name in self.parts])

    def read_categorical(
        self, parse: Callable[[pa.Array], Categorical] = parse_categories
    ) -> Categorical:
        return parse(self.read_text())

    def read_numbers(self) -> ParsedNumbers:
        parsed = [frame.read_numbers(name) for frame, name in self.parts]
        return ParsedNumbers(*map(np.concatenate, zip(*parsed, strict=True)))

    def read_values(self, column: Column) -> np.ndarray | Categorical:
        """Parse the cells as `column.kind`; cells of another kind become missing values."""
        if column.kind == "time":
            return convert_to_days(parse_times(self.read_text(), column.date_order).seconds)
        return self.read_categorical() if column.kind == "text" else self.read_numbers().values

    def describe_row_location(self, row: int) -> str:
        for frame, _ in self.parts:
            if row < len(frame):
                return f"{frame.file_name}, line {frame.line_numbers[row]}"
            row -= len(frame)
        raise IndexError(row)


def infer_feature(
    column: MultiFileColumn, date_order: DateOrder | None, notes: list[Note]
) -> tuple[Column, np.ndarray | Categorical]:
    """Infer the column's kind and return it with its values, appending to `notes` if it is mixed.

    Raise `InputError` for a mostly numeric column with some text, so that one typo does not turn a
    measurement into thousands of categories.
    """
    values, non_numeric, ambiguous = column.read_numbers()
    numbers = values[~np.isnan(values)]
    may_be_time = (numbers >= MIN_NUMERIC_TIME).all() or non_numeric.sum() > len(numbers)
    if may_be_time and (times := parse_if_times(column.name, column.read_text(), date_order)):
        remedy = "If the column is categorical, add it to `text_columns` or `ignore`."
        check_times(times, column.name, column.read_text(), column.describe_row_location, remedy)
        key = Column(name=column.name, kind="time", date_order=times.date_order)
        return key, convert_to_days(times.seconds)
    if not non_numeric.any() and not ambiguous.any():
        return Column(name=column.name, kind="number"), values

    text, text_fraction = (
        column.read_text(),
        non_numeric.sum() / (non_numeric.sum() + ambiguous.sum() + len(numbers)),
    )
    has_few_text_values = (
        count_distinct(numbers) > MIN_DISTINCT_NUMBERS
        and len(text.filter(non_numeric).unique()) <= MAX_STRAY_TEXT_VALUES
    )
    if text_fraction <= MAX_STRAY_TEXT_FRACTION or has_few_text_values:
        row = int(non_numeric.argmax() if non_numeric.any() else ambiguous.argmax())
        message = describe_invalid_number(column.name, text[row].as_py(), ambiguous[row])
        if non_numeric.any():
            message += f", though {len(numbers):,} of its cells are. Correct or clear such cells"
        raise InputError(
            f"{column.describe_row_location(row)}: {message}. If the column is categorical, add it "
            "to "
            "`text_columns` or `ignore`."
        )
    if text_fraction < 0.5:
        message = (
            f"The column {column.name!r} is read as categorical: {1 - text_fraction:.0%} "
            "of its cells are numbers, but others are text like "
            f"{text[int(non_numeric.argmax())].as_py()[:60]!r}."
        )
        notes.append(MIXED_TYPE_COLUMN.create_finding(message, column.name))
    return Column(name=column.name, kind="text"), parse_categories(text)
