"""Bring a frame's targets into the one form that their problem type reads."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.common.errors import InputError
from trainshed.common.finding_kinds.data import EMPTY_LABEL_SETS
from trainshed.config.data import DataSettings
from trainshed.datasets.label_sets import (
    EMPTY_SET,
    SEPARATOR,
    find_indicator_columns,
    join_indicator_columns,
)
from trainshed.datasets.snapshots.summary import Note
from trainshed.modalities.tabular.parsing.frame import TableFrame
from trainshed.modalities.tabular.parsing.numbers import describe_invalid_number, parse_numbers
from trainshed.modalities.tabular.parsing.text import parse_labels
from trainshed.problems.problem_type import PROBLEM_TYPES


def merge_indicator_columns(frame: TableFrame, settings: DataSettings) -> TableFrame:
    """Replace the 0/1 columns that a target's `column` lists by one column of that name.

    A column of lists becomes text for any problem type, so that the default one recognises it.
    """
    columns, has_label_sets = (
        dict(frame.columns),
        PROBLEM_TYPES[settings.problem_type].has_label_sets,
    )
    for label in filter(None, (target.column for target in settings.all_targets)):
        if (name := frame.find_column(label)) and isinstance(
            columns[name], pa.ListArray | pa.LargeListArray
        ):
            texts = pc.binary_join(columns[name].cast(pa.list_(pa.string())), SEPARATOR)
            if has_label_sets:  # a trailing separator prevents the detection of another one
                texts = pc.binary_join_element_wise(texts, "", SEPARATOR).fill_null("NA")
            columns[name] = texts
        elif has_label_sets and (names := find_indicator_columns(label, list(frame.columns))):
            cells = join_indicator_columns(
                ((name, *parse_labels(frame.read_text(name))) for name in names),
                lambda row: f"{frame.file_name}: line {frame.line_numbers[row]}",
            )
            columns = {name: columns[name] for name in columns if name not in names}
            columns[label] = pa.array(cells, pa.string())
    return replace(frame, columns=columns)


def normalise_label_column(
    frame: TableFrame, column: str | None, settings: DataSettings, notes: list[Note]
) -> TableFrame:
    """Rewrite `column`, if there is one, as plain numbers or as explicit sets of labels."""
    problem_type = PROBLEM_TYPES[settings.problem_type]
    if column and problem_type.has_numeric_labels:
        return _normalise_numbers(frame, column)
    if column and problem_type.has_label_sets:
        return _fill_empty_label_sets(frame, column, notes)
    return frame


def _normalise_numbers(frame: TableFrame, column: str) -> TableFrame:
    """Parse text as a feature's is. Other cells are left for the encoder to reject."""
    if not frame.has_text(column) or not pa.types.is_string(frame.columns[column].type):
        return frame
    cells = frame.read_text(column)
    parsed = parse_numbers(
        cells, frame.infer_number_format(frame.columns).number_format, np.float64
    )
    if parsed.ambiguous.any():
        row = int(parsed.ambiguous.argmax())
        problem = describe_invalid_number(column, cells[row].as_py(), ambiguous=True)
        raise InputError(f"{frame.file_name}: line {frame.line_numbers[row]}: {problem}.")
    texts = pa.array(parsed.values, from_pandas=True).cast(pa.string()).fill_null("")
    return replace(
        frame, columns=frame.columns | {column: pc.if_else(parsed.non_numeric, cells, texts)}
    )


def _fill_empty_label_sets(frame: TableFrame, column: str, notes: list[Note]) -> TableFrame:
    """Read the empty cells of `column` as examples to which no label applies."""
    cells = frame.read_text(column)
    is_empty = pc.equal(pc.utf8_trim_whitespace(cells), "")
    if not 0 < is_empty.true_count < len(frame):
        return frame
    message = (
        f"The {is_empty.true_count:,} empty cells of {column!r} in {frame.file_name} were read as "
        "examples to which no label applies."
    )
    notes.append(EMPTY_LABEL_SETS.create_finding(message, column))
    return replace(frame, columns=frame.columns | {column: pc.if_else(is_empty, EMPTY_SET, cells)})
