"""Prediction output files, with `input`, the problem type's fields and one column per class.

Each additional target adds its columns, prefixed with `<target>.`. Last come `review` and the id.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from trainshed.common.csv_text import escape_formula
from trainshed.inference.labelling import PredictionBatch
from trainshed.problems.model_card import ModelCard
from trainshed.problems.problem_type import PROBLEM_TYPES

CELLS_PER_BATCH = 2**21
NEEDS_QUOTES = re.compile(r'[",\r\n]')
# Matches every cell that `_format_csv_cell` changes, which is slow to call on all of them.
MAY_NEED_ESCAPING = rf"{NEEDS_QUOTES.pattern}|^[^!-~]|^[=+\-@]"


@contextmanager
def open_prediction_writer(
    path: Path, card: ModelCard
) -> Iterator[Callable[[PredictionBatch], None]]:
    """Yield a function that appends a `PredictionBatch` to the Parquet file at `path`."""
    schema = _build_schema(card)

    def write_batch(batch: PredictionBatch) -> None:
        # A file's name need not be valid UTF-8.
        columns = [[name.encode(errors="backslashreplace").decode() for name in batch.inputs]]
        missing = ~batch.is_valid
        for target in batch.targets:
            for values in (*target.fields.values(), *target.probabilities.T[: len(target.classes)]):
                if values.dtype == object:
                    texts = values.copy()
                    texts[missing] = [f"(unreadable: {e})" for e in batch.errors if e is not None]
                    columns.append(texts.tolist())
                else:
                    columns.append(pa.array(values, pa.float32(), mask=missing))
        columns.append(batch.review.tolist())
        if card.id_column:
            columns.append(pa.array(batch.ids, pa.string()))
        parquet_writer.write_table(pa.table(columns, schema=schema))

    with parquet.ParquetWriter(
        path, schema, use_dictionary=False, write_statistics=False
    ) as parquet_writer:
        yield write_batch


def concatenate_prediction_files(
    paths: Iterable[Path], output_path: Path, advance_progress: Callable[[int], None]
) -> None:
    """Concatenate Parquet files into `output_path`: Parquet if it ends in .parquet, else CSV."""
    # A reader retains every row group that it has prefetched, so read one at a time.
    row_groups = (
        file.read_row_group(index)
        for file in map(parquet.ParquetFile, paths)
        for index in range(file.num_row_groups)
    )
    first_group = next(row_groups)
    open_writer = (
        _open_parquet_writer if output_path.name.lower().endswith(".parquet") else _CsvWriter
    )
    with closing(open_writer(output_path, first_group.schema)) as output_writer:
        for table in chain([first_group], row_groups):
            output_writer.write_table(table)
            advance_progress(len(table))


def _open_parquet_writer(path: Path, schema: pa.Schema) -> parquet.ParquetWriter:
    """Omit the numbers' dictionaries and statistics, which cost memory in each row group."""
    names = [field.name for field in schema if pa.types.is_string(field.type)]
    return parquet.ParquetWriter(path, schema, use_dictionary=names, write_statistics=names)


class _CsvWriter:
    """CSV writer: `csv` is slow on millions of numbers, and Arrow quotes every string."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._stream = path.open("w", encoding="utf-8", newline="")
        self._write_lines([",".join(map(_format_csv_cell, schema.names))])

    def close(self) -> None:
        self._stream.close()

    def write_table(self, table: pa.Table) -> None:
        for batch in table.to_batches(CELLS_PER_BATCH // table.num_columns):
            self._write_batch(batch)

    def _write_batch(self, batch: pa.RecordBatch) -> None:
        cells = (
            _format_csv_column(column)
            if pa.types.is_string(column.type)
            else column.cast(pa.string())
            for column in batch.columns
        )
        lines = compute.binary_join_element_wise(*cells, ",", null_handling="replace")
        self._write_lines(lines.to_pylist())

    def _write_lines(self, lines: list[str]) -> None:
        self._stream.write("\r\n".join([*lines, ""]))


def _format_csv_column(column: pa.Array) -> pa.Array:
    is_special = compute.match_substring_regex(column, MAY_NEED_ESCAPING)
    formatted = map(_format_csv_cell, column.filter(is_special).to_pylist())
    return compute.replace_with_mask(column, is_special, pa.array(formatted, pa.string()))


def _format_csv_cell(text: str) -> str:
    text = escape_formula(text)
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text


def _build_schema(card: ModelCard) -> pa.Schema:
    prefixes = ["", *(f"{target.name}." for target in card.further_targets)]
    targets = [
        PROBLEM_TYPES[card.problem_type].apply_decision_rule(rule, np.empty((0, len(rule.classes))))
        for rule in card.targets
    ]
    used_names = {
        "input",
        "review",
        *(prefix + name for prefix in prefixes for name in targets[0].fields),
    }
    fields = [("input", pa.string())]
    for prefix, target in zip(prefixes, targets, strict=True):
        fields += [
            (prefix + name, pa.string() if values.dtype == object else pa.float32())
            for name, values in target.fields.items()
        ]
        for name in (prefix + part for part in target.classes):
            while name in used_names:
                name += " (class)"
            used_names.add(name)
            fields.append((name, pa.float32()))
    fields.append(("review", pa.string()))
    if name := card.id_column or "":
        while name in used_names:
            name += " (id)"
        fields.append((name, pa.string()))
    return pa.schema(fields)
