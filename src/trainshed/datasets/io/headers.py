"""Find the delimiter and header of delimited text, unless the project's keys state them."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import islice, takewhile
from statistics import median_low
from typing import NamedTuple, TextIO

from trainshed.config.reading import ReadingSettings
from trainshed.datasets.io.delimited import CsvHeader, normalize_column_name, read_lines

DELIMITERS = "\t;|, "
"""In order of precedence: commas also occur in numbers, and spaces in any text."""
SAMPLE_LINES, SAMPLE_CHARACTERS, MAX_TITLE_LINES = 100, 2**20, 30
WORD_PATTERN = re.compile(r"[^\W\d]")


class _Row(NamedTuple):
    last_line_number: int
    cells: list[str]

    @property
    def filled_count(self) -> int:
        return sum(map(bool, self.cells)) + (not self.cells[0])  # an index column has no name


def find_header(stream: TextIO, expected: Collection[str], settings: ReadingSettings) -> CsvHeader:
    """Return the header of the text in `stream`, which should have the columns `expected`."""
    skipped_count = (settings.header_line or 1) - 1
    lines, size = [], 0
    for line in islice(read_lines(stream), skipped_count, skipped_count + SAMPLE_LINES):
        lines.append(line)
        if (size := size + len(line)) > SAMPLE_CHARACTERS and len(lines) > 2:
            break
    if "\0" in "".join(lines[:1]):
        raise UnicodeError("NUL characters in the first line, as in UTF-16 without a BOM")
    names, candidates = set(map(normalize_column_name, expected)), []
    for delimiter in settings.delimiter or DELIMITERS:
        header = CsvHeader(0, delimiter, list(settings.column_names), settings.quoted)
        if not (rows := _parse_sample(lines, header)):
            continue
        if not header.names or settings.header_line:
            row = rows[0] if settings.header_line else _select_header_row(rows, names)
            rows = rows[rows.index(row) :]
            header = header._replace(
                last_line_number=skipped_count + row.last_line_number,
                names=header.names or [""] * _has_row_names(rows, lines) + row.cells,
            )
        width = len(header.names)
        score = (
            len(names.intersection(map(normalize_column_name, header.names))),
            delimiter != " ",
            sum(len(row.cells) == width > 1 for row in rows),
            delimiter == ",",
        )
        candidates.append((score[:3] if width > 1 else score, header))
    if not candidates:
        raise ValueError("no header line found. Add one such as `length,width,kind`.")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _parse_sample(lines: list[str], header: CsvHeader) -> list[_Row]:
    reader, rows = header.create_reader(iter(lines)), []
    with suppress(csv.Error):  # the wrong delimiter may exceed the field size limit
        for cells in reader:
            if "".join(cells).strip():
                rows.append(_Row(reader.line_num, [cell.strip() for cell in cells]))
    return rows


def _select_header_row(rows: list[_Row], expected: set[str]) -> _Row:
    """Return the first row that is not a title, unless a later one has more `expected` names."""
    typical_count = median_low(row.filled_count for row in rows)
    distinct_rows = {tuple(cell.lstrip("\ufeff") for cell in row.cells) for row in rows}
    occurrences = Counter(item for cells in distinct_rows for item in enumerate(cells))

    def list_names(row: _Row) -> list[str]:
        """Return the cells that can be names: neither numbers nor repeated in their column."""
        return [
            cell
            for index, cell in enumerate(row.cells)
            if WORD_PATTERN.search(cell) and occurrences[index, cell] == 1
        ]

    def count_expected(row: _Row) -> int:
        return len(expected.intersection(map(normalize_column_name, list_names(row))))

    leading_rows = [row for row in rows[:MAX_TITLE_LINES] if row.filled_count > typical_count / 2]
    first = (leading_rows or rows)[0]
    # A data row may contain an expected name, but it has fewer names than the header above it.
    min_name_count = min(len(list_names(first)), typical_count)
    later_rows = [row for row in leading_rows if len(list_names(row)) >= min_name_count]
    # A header with mostly unnamed columns resembles a title.
    sparse_rows = [row for row in rows[: rows.index(first)] if len(list_names(row)) > 1]
    best = max([first, *later_rows, *sparse_rows], key=count_expected)
    # A label column may be named like one of its values, so that `list_names` omits it.
    if not count_expected(best) and (row := _find_row_above_numbers(rows)):
        return row if expected.intersection(map(normalize_column_name, row.cells)) else best
    return best


def _find_row_above_numbers(rows: list[_Row]) -> _Row | None:
    """Return the last of the leading rows of words, if a column has no word below it."""
    count = len(list(takewhile(lambda row: all(map(WORD_PATTERN.search, row.cells)), rows)))
    columns = zip(*(row.cells for row in rows[count:]), strict=False)
    has_numbers = any(any(cells) and not any(map(WORD_PATTERN.search, cells)) for cells in columns)
    return rows[count - 1] if count and has_numbers else None


def _has_row_names(rows: list[_Row], lines: list[str]) -> bool:
    """Detect R's `write.table`, whose rows start with a quoted or serial name without a header."""
    header, *data = rows
    first_cells = [row.cells[0] for row in data]
    return (
        {len(row.cells) for row in data} == {len(header.cells) + 1}
        and any(row.cells[-1] for row in data)
        and len(set(first_cells)) == len(data)
        and (
            lines[data[0].last_line_number - 1].startswith('"')
            or first_cells == [str(number + 1) for number in range(len(data))]
        )
    )
