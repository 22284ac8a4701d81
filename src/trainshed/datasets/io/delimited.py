"""Parse delimited text. Arrow parses regular blocks of lines, and `csv` the irregular ones."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice, tee
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trainshed.common.errors import InputError
from trainshed.datasets.io.files import normalize_unicode
from trainshed.datasets.limits import MAX_LINE_CHARACTERS

BLOCK_CHARACTERS = 2**21
EOF_SENTINEL = "\uffff"
"""A Unicode noncharacter, appended as the last line. It is consumed only by an unclosed quote."""


class CsvHeader(NamedTuple):
    last_line_number: int
    """Line on which the header ends, from 1; 0 if the file has no header."""
    delimiter: str
    names: list[str]
    quoted: bool | None = None
    """As the key `quoted`."""

    def create_reader(self, lines: Iterator[str], strict: bool = False) -> Any:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            skipinitialspace=True,
            strict=strict,
            quoting=csv.QUOTE_NONE if self.quoted is False else csv.QUOTE_MINIMAL,
        )


class CsvBlock(NamedTuple):
    """Consecutive non-empty rows. Cells are trimmed, and short rows are padded with ""."""

    line_numbers: np.ndarray
    columns: list[pa.Array]
    cell_counts: np.ndarray
    """The number of cells of each row before padding."""


@contextmanager
def translate_parse_errors(file_name: str) -> Iterator[None]:
    """Convert decoding and parsing errors to an `InputError` that names `file_name`."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{file_name} is not {getattr(error, 'encoding', 'UTF-8').upper()} text. Set "
            "`encoding` (or --encoding), such as cp1252, or save it as CSV UTF-8."
        ) from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"{file_name}: {error}") from error


def read_lines(stream: TextIO) -> Iterator[str]:
    """Yield lines without ever holding more than `MAX_LINE_CHARACTERS` of one."""
    while line := stream.readline(MAX_LINE_CHARACTERS + 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise ValueError(
                f"a line exceeds the limit of {MAX_LINE_CHARACTERS:,} characters. Check that the "
                "file is delimited text and is not truncated."
            )
        yield line


def read_csv_blocks(stream: TextIO, header: CsvHeader) -> Iterator[CsvBlock]:
    """Yield the rows below `header`. `stream` must be at its start, opened with `newline=""`."""
    lines = read_lines(stream)
    consumed_lines = len(list(islice(lines, header.last_line_number)))
    while text := stream.read(BLOCK_CHARACTERS) + next(read_lines(stream), ""):
        if (columns := _parse_regular_lines(text, header)) is not None:
            starts = consumed_lines + np.arange(len(columns[0]) + 1)
            cell_counts = np.full(len(columns[0]), len(columns))
        else:
            rows, starts = _parse_irregular_lines(text, lines, header, consumed_lines)
            columns, cell_counts = _pad_rows(rows, starts, header)
        consumed_lines = int(starts[-1])
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
        keep = _find_data_rows(columns, header.names)
        yield CsvBlock(starts[:-1][keep] + 1, [c.filter(keep) for c in columns], cell_counts[keep])


def normalize_column_name(name: str) -> str:
    """Normalize a column name, ignoring case, whitespace, `_`, `-` and Unicode composition."""
    return re.sub(r"[\s_\-\ufeff]", "", normalize_unicode(name)).casefold()


def find_column_index(name: str, names: Sequence[str]) -> int | None:
    """Return the index of `name` among the normalized `names`, or None; raise if ambiguous."""
    matches = [
        index
        for index, candidate in enumerate(names)
        if normalize_column_name(candidate) == normalize_column_name(name)
    ]
    if len(matches) > 1:
        raise ValueError(f"{len(matches)} columns are named {name!r}. Rename all but one.")
    return matches[0] if matches else None


def _parse_regular_lines(text: str, header: CsvHeader) -> list[pa.Array] | None:
    """Return the columns of `text`, or None unless each line is one row of the header's width."""
    if f'{header.delimiter} "' in text or '  "' in text or header.delimiter == " ":
        return None  # Arrow does not skip spaces before a quote
    names = [str(index) for index in range(len(header.names))]
    # An unclosed quote consumes the appended row, so the row count reveals it.
    content = (text.removesuffix("\n").removesuffix("\r") + "\n").encode()
    line_count = content.count(b"\n") + content.count(b"\r") - content.count(b"\r\n")
    content += f"{header.delimiter * (len(names) - 1)}\n".encode()
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content), column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter,
                quote_char=header.quoted is not False and '"',
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        if len(table) == line_count + 1:
            return [column.combine_chunks()[:-1] for column in table.columns]
    return None


def _parse_irregular_lines(
    text: str, following_lines: Iterator[str], header: CsvHeader, consumed_lines: int
) -> tuple[list[list[str]], np.ndarray]:
    """Parse the rows that start in `text`; a multi-line last row continues in `following_lines`.

    Also return the number of lines before each row and after the last, shape (row_count + 1,).
    """
    lines = io.StringIO(text, newline="").readlines()
    source, copy = tee(chain(lines, following_lines, [EOF_SENTINEL]))
    reader, rows, starts = header.create_reader(source), [], [consumed_lines]
    while reader.line_num < len(lines):
        try:
            rows.append(next(reader))
            record = list(islice(copy, consumed_lines + reader.line_num - starts[-1]))
            if len(record) > 1:  # an unmatched quote would merge rows up to the next quote
                next(header.create_reader((re.sub('" +', '"', line) for line in record), True))
        except csv.Error as error:
            raise ValueError(
                f"a quotation mark on line {starts[-1] + 1} is not closed. Close or remove it, or "
                "set `quoted: false` if quotation marks are ordinary characters."
            ) from error
        if len(record) > 1 and not header.quoted and _are_separate_rows(record, header):
            raise ValueError(
                f"the quotation marks on lines {starts[-1] + 1} and {starts[-1] + len(record)} "
                "enclose what seem to be separate rows. Set `quoted: false` if quotation marks "
                "are ordinary characters, or `quoted: true` if that is one cell."
            )
        starts.append(consumed_lines + reader.line_num)
    return rows, np.array(starts)


def _are_separate_rows(lines: list[str], header: CsvHeader) -> bool:
    """Return whether each line has a row's delimiters. Those in prose are followed by a space."""
    counts = {
        (line.count(header.delimiter), line.count(f"{header.delimiter} "))
        for line in lines
        if line.strip()
    }
    return len(counts) == 1 and 0 < counts.pop()[0] == len(header.names) - 1


def _pad_rows(
    rows: list[list[str]], starts: np.ndarray, header: CsvHeader
) -> tuple[list[pa.Array], np.ndarray]:
    width, cell_counts = len(header.names), np.array(list(map(len, rows)))
    for index in np.flatnonzero(cell_counts != width).tolist():
        if "".join(rows[index][width:]).strip():
            raise ValueError(
                f"line {starts[index] + 1} has more cells than the header. Put quotation marks "
                f"around a value that contains {header.delimiter!r}, or check `delimiter` and "
                "`header_line`."
            )
        rows[index] = (rows[index] + [""] * width)[:width]
    return [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)], cell_counts


def _find_data_rows(columns: list[pa.Array], names: list[str]) -> np.ndarray:
    """Return a mask without empty rows and the repeated headers of concatenated files."""
    keep = np.ones(len(columns[0]), bool)
    for expected_cells in ([""] * len(names), names):
        rows = np.arange(len(keep))
        for column, expected in zip(columns, expected_cells, strict=True):
            if len(rows):
                matches = pc.equal(pc.utf8_ltrim(column.take(rows), "\ufeff"), expected)
                rows = rows[matches.to_numpy(zero_copy_only=False)]
        keep[rows] = False
    return keep
