"""Find the rows that are not examples as they stand: short rows, totals and a missing header."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.common.errors import InputError
from trainshed.common.finding import Finding
from trainshed.common.finding_kinds.reading import MISSING_HEADER, SHORT_ROWS, TOTALS_ROW
from trainshed.datasets.io.delimited import CsvBlock
from trainshed.datasets.snapshots.summary import Note, format_truncated_list
from trainshed.modalities.tabular.parsing.frame import DEFAULT_NUMBER_FORMAT, TableFrame
from trainshed.modalities.tabular.parsing.numbers import parse_numbers

TOTAL_PATTERN = re.compile(
    r"(?i)((grand|overall|column) )?"
    r"(totals?|sum|summe|gesamt(ergebnis|summe)?|totaal|totale|total g[eé]n[eé]ral|合计|合計):?"
)
STATISTIC_PATTERN = re.compile(
    r"(?i)(average|avg|mean|median|count|(min|max)(imum)?|st(d|dev)|sub-?total|mittelwert):?"
)
TOTALS_REASON = "it is a row of totals"
MIN_SUMMANDS, MAX_FOOTER_ROWS = 3, 8
MAX_SHORT_ROWS, MAX_SHORT_FRACTION = 10, 0.1


def find_short_rows(block: CsvBlock, width: int) -> dict[int, str]:
    """Map the line of each row with under `width` cells that may be shifted to the reason.

    Some programs omit a row's empty last cells. That is assumed if the row's last cell resembles
    the column that it is in, and not the last column, from which a shift would have moved it.
    """
    faults, counts = dict[int, str](), block.cell_counts
    for count in np.unique(counts[counts < width]).tolist():
        column, selected = block.columns[count - 1], counts == count
        cells, last_cells = column.filter(selected), block.columns[width - 1]
        is_shifted = _resemble(cells, last_cells, 0.1, False)
        is_shifted |= ~_resemble(cells, column.filter(counts > count), 1, True)
        reason = f"it has {count} cells under {width} column names"
        faults |= dict.fromkeys(block.line_numbers[selected][is_shifted].tolist(), reason)
    return faults


def mark_totals_row(frame: TableFrame, is_whole_file: bool) -> TableFrame:
    """Add a fault for a final row of totals, and for the statistics and notes adjacent to it."""
    names = list(filter(frame.has_text, frame.columns))

    def is_footer_row(row: int) -> bool:
        cells = [frame.read_text(name, slice(row, row + 1))[0].as_py() for name in names]
        is_note = len(cells) > 1 and not any(cells[1:])
        return is_note or _has_unique_match(frame, names[0], row, STATISTIC_PATTERN)

    rows = range(len(frame) - 1, max(len(frame) - 1 - MAX_FOOTER_ROWS, 0), -1) if names else ()
    for row in rows:
        if _is_totals_row(frame, names, row, is_whole_file):
            start = row
            while start > 1 and _has_unique_match(frame, names[0], start - 1, STATISTIC_PATTERN):
                start -= 1
            faults = dict.fromkeys(frame.line_numbers[start:].tolist(), TOTALS_REASON)
            return replace(frame, faults=frame.faults | faults)
        if not is_footer_row(row):
            break
    return frame


def _is_totals_row(frame: TableFrame, names: list[str], row: int, is_whole_file: bool) -> bool:
    """Return whether `row` is named a total, or holds the sums of the rows above it."""
    matches, mismatch_count, has_empty_cell = 0, 0, False
    total_columns = [name for name in names if _has_unique_match(frame, name, row, TOTAL_PATTERN)]
    for name in names:
        cell = frame.read_text(name, slice(row, row + 1))[0].as_py()
        has_empty_cell |= not cell
        if is_whole_file and re.match(r"\W{0,2}\d", cell):
            values = frame.read_numbers(name).values.astype(np.float64)
            summands = np.nan_to_num(values[:row])
            # Small counts and values of mixed sign equal a sum by chance.
            is_sum = abs(values[row]) > np.abs(summands).max() and np.isclose(
                summands.sum(), values[row], rtol=1e-4
            )
            matches += bool(is_sum and np.count_nonzero(summands) >= MIN_SUMMANDS)
            mismatch_count += not is_sum
    if total_columns:  # in a later column of a complete row, `total` may be a category
        return total_columns[0] == names[0] or has_empty_cell or matches > 0 or not is_whole_file
    return matches > mismatch_count and (has_empty_cell or matches > 1)


def _has_unique_match(frame: TableFrame, name: str, row: int, pattern: re.Pattern[str]) -> bool:
    """Return whether the cell at `row` matches `pattern`, and occurs only once in its column."""
    cell = frame.read_text(name, slice(row, row + 1))[0].as_py()
    return bool(pattern.fullmatch(cell)) and pc.equal(frame.read_text(name), cell).true_count == 1


def drop_faulty_rows(frame: TableFrame, notes: list[Note]) -> TableFrame:
    """Return `frame` without the rows in its `faults`, and append their findings to `notes`."""
    short_lines = sorted(line for line, reason in frame.faults.items() if reason != TOTALS_REASON)
    if short_lines:
        message = (
            f"{frame.file_name} has rows with too few cells, whose values may be shifted: "
            f"line {format_truncated_list(short_lines)}."
        )
        if len(short_lines) > max(MAX_SHORT_ROWS, MAX_SHORT_FRACTION * len(frame)):
            raise InputError(f"{message} {SHORT_ROWS.remedy}")
        notes.append(SHORT_ROWS.create_finding(f"{message} They are skipped.", frame.file_name))
    for line in sorted(frame.faults.keys() - short_lines):
        message = f"{frame.file_name}, line {line} is skipped: {TOTALS_REASON}."
        notes.append(TOTALS_ROW.create_finding(message, frame.file_name))
    if not frame.faults:
        return frame
    return frame.filter_rows(~np.isin(frame.line_numbers, list(frame.faults)))


def find_missing_header(frame: TableFrame, label_column: str) -> Iterator[Finding]:
    """Report a header whose label column's name, and most of whose others, look like values."""

    def is_value(name: str) -> bool:
        return frame.has_text(name) and pc.equal(frame.read_text(name), name).true_count > 0

    names = list(frame.columns)
    if not is_value(label_column) or names == [str(index) for index in range(len(names))]:
        return
    is_number = ~parse_numbers(pa.array(names), frame.number_format).non_numeric
    if np.mean(is_number | [is_value(name) for name in names]) > 0.5:
        message = (
            f"{frame.file_name} seems to have no header: its first row "
            f"({format_truncated_list(names)}) was used as the column names."
        )
        yield MISSING_HEADER.create_finding(message, frame.file_name)


def _resemble(cells: pa.Array, reference: pa.Array, margin: float, default: bool) -> np.ndarray:
    """Return which `cells` occur in `reference`, or are in its range widened by `margin` of it.

    `default` is the result for new text among text, and if `reference` has no values.
    """
    reference = reference.filter(pc.not_equal(reference, ""))
    occurs = pc.is_in(cells, reference).to_numpy(zero_copy_only=False)
    parsed, numbers = (parse_numbers(item, DEFAULT_NUMBER_FORMAT) for item in (cells, reference))
    values = numbers.values[~np.isnan(numbers.values)]
    if len(values) <= numbers.non_numeric.sum():
        return occurs | (default & (np.isnan(parsed.values) | (not len(reference))))
    slack = margin * np.ptp(values)
    is_missing = np.isnan(parsed.values) & ~parsed.non_numeric
    is_in_range = (parsed.values >= values.min() - slack) & (parsed.values <= values.max() + slack)
    return occurs | is_in_range | (default & is_missing)
