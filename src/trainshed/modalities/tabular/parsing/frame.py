"""The named columns of a table file, whatever its format."""

import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainshed.common.errors import InputError
from trainshed.datasets.io.delimited import (
    find_column_index,
    translate_parse_errors,
)
from trainshed.datasets.limits import MAX_COLUMNS
from trainshed.datasets.snapshots.summary import ColumnDescription
from trainshed.modalities.tabular.parsing.numbers import NumberFormat, ParsedNumbers, parse_numbers
from trainshed.modalities.tabular.parsing.text import normalize_text

PANDAS_INDEX_PATTERN = re.compile(r"__index_level_\d+__|Unnamed: \d+")
"""Names that pandas gives to an unnamed index column."""
MAX_LISTED_COLUMNS = 60
DESCRIBED_ROWS = 100
DEFAULT_NUMBER_FORMAT = NumberFormat(None, assume_decimal_point=True)


@dataclass(frozen=True)
class TableFrame:
    """Some or all of one file's rows, stored by column."""

    file_name: str
    line_numbers: np.ndarray
    """The line on which each row starts, from 1; shape (row_count,)."""
    columns: dict[str, pa.Array]
    number_format: NumberFormat = DEFAULT_NUMBER_FORMAT
    faults: dict[int, str] = field(default_factory=dict)
    """By line number, why a row is not an example."""

    def __len__(self) -> int:
        return len(self.line_numbers)

    def filter_rows(self, mask: np.ndarray) -> "TableFrame":
        columns = {name: cells.filter(mask) for name, cells in self.columns.items()}
        lines = self.line_numbers[mask]
        faults = {line: reason for line, reason in self.faults.items() if line in lines}
        return replace(self, line_numbers=lines, columns=columns, faults=faults)

    def find_column(self, name: str, reserved_names: Container[str] = ()) -> str | None:
        """Return the column named `name`, or else one whose normalized name matches."""
        if name in self.columns:
            return name
        with translate_parse_errors(self.file_name):
            index = find_column_index(
                name, names := [n for n in self.columns if n not in reserved_names]
            )
        return None if index is None else names[index]

    def require_column(self, name: str, remedy: str, reserved_names: Container[str] = ()) -> str:
        if (actual_name := self.find_column(name, reserved_names)) is None:
            raise InputError(
                f"{self.file_name} has no column {name!r}, only {self.format_column_names()}. "
                f"{remedy}"
            )
        return actual_name

    def format_column_names(self) -> str:
        names = list(self.columns)
        omitted = len(names) - MAX_LISTED_COLUMNS
        return ", ".join(names[:MAX_LISTED_COLUMNS]) + f" and {omitted:,} more" * (omitted > 0)

    def has_text(self, name: str) -> bool:
        """Return whether the column exists and `read_text` supports its type."""
        if (actual_name := self.find_column(name)) is None:
            return False
        data_type = self.columns[actual_name].type
        return not (pa.types.is_nested(data_type) or _is_binary(data_type))

    def read_text(self, name: str, rows: slice = slice(None)) -> pa.Array:
        cells = self.columns[name][rows]
        if not self.has_text(name):
            raise InputError(
                f"{self.file_name}: the column {name!r} has type {cells.type}, which is neither "
                "numeric nor text. Add it to `ignore`."
            )
        if pa.types.is_floating(cells.type):
            # Arrow would format a large integer, such as an identifier, with an exponent.
            is_integer = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 1e18))
            digits = pc.if_else(is_integer, cells, None).cast(pa.int64()).cast(pa.string())
            cells = pc.coalesce(digits, pc.if_else(pc.is_nan(cells), None, cells).cast(pa.string()))
        elif pa.types.is_boolean(cells.type):
            cells = pc.if_else(cells, "True", "False")
        text = cells.cast(pa.string()).fill_null("")
        if pa.types.is_timestamp(cells.type):  # match the CSV representation
            text = pc.replace_substring_regex(text, r"\.0+$", "")
        return text

    def read_numbers(self, name: str) -> ParsedNumbers:
        cells = self.columns[name]
        type_checks = (
            pa.types.is_integer,
            pa.types.is_floating,
            pa.types.is_decimal,
            pa.types.is_boolean,
        )
        if any(is_type(cells.type) for is_type in type_checks):
            return ParsedNumbers.from_array(cells.cast(pa.float64(), safe=False))
        return parse_numbers(self.read_text(name), self.number_format)

    def get_row_names(self) -> pa.Array:
        """Return a `file:line` string per row."""
        return pc.binary_join_element_wise(
            self.file_name, pa.array(self.line_numbers).cast(pa.string()), ":"
        )

    def infer_number_format(self, names: Collection[str]) -> "TableFrame":
        """Return a copy with the number format inferred from the columns in `names` only."""
        if self.number_format.is_declared:
            return self
        texts = [self.columns[name] for name in names if self.columns[name].type == pa.string()]
        return replace(
            self,
            number_format=NumberFormat.from_columns(
                texts, not self.number_format.assume_decimal_point
            ),
        )


def describe_columns(
    frame: TableFrame, roles: Mapping[str, str], input_kinds: Mapping[str, str]
) -> Iterator[ColumnDescription]:
    """Describe each column: those in neither `roles` nor `input_kinds` are ignored."""
    sample = frame.filter_rows(np.arange(len(frame)) < DESCRIBED_ROWS)
    for name in frame.columns:
        if not (kind := input_kinds.get(name)):
            numbers = sample.read_numbers(name) if sample.has_text(name) else None
            has_numbers = numbers and not (
                numbers.non_numeric.any() or np.isnan(numbers.values).all()
            )
            kind = "number" if has_numbers else "text"
        role = roles.get(name, "input" if name in input_kinds else "ignored")
        yield ColumnDescription(name=name, type=kind, role=role)


def _is_binary(data_type: pa.DataType) -> bool:
    return "binary" in str(data_type) or isinstance(data_type, pa.BaseExtensionType)


def index_columns(names: Sequence[str]) -> dict[str, int]:
    """Map column names to indices. Drop unnamed columns, which prediction cannot refer to."""
    if len(names) > MAX_COLUMNS:
        raise ValueError(f"it has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    indices: dict[str, int] = {}
    for index, name in enumerate(map(normalize_text, names)):
        if name in indices:
            raise ValueError(f"several columns are named {name!r}. Rename all but one.")
        if name and not PANDAS_INDEX_PATTERN.fullmatch(name):
            indices[name] = index
    return indices
