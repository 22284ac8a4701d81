"""Read a table file with the module of its format."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from importlib import import_module
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from trainshed.datasets import limits
from trainshed.datasets.io.delimited import translate_parse_errors
from trainshed.modalities.tabular.parsing.files import TableFile
from trainshed.modalities.tabular.parsing.frame import TableFrame
from trainshed.modalities.tabular.parsing.malformed_rows import mark_totals_row


def read_frames(file: TableFile, expected_columns: Collection[str]) -> Iterator[TableFrame]:
    """Yield an empty frame with the file's columns, then its rows in batches.

    `expected_columns` are used to recognize the header line.
    """
    with translate_parse_errors(file.name):
        frames = _import_format(file).read_frames(file, expected_columns)
        yield next(frames)
        for index, (frame, following) in enumerate(pairwise(chain(filter(None, frames), [None]))):
            assert frame
            is_last_typed_row = following is None and not file.is_parquet
            yield mark_totals_row(frame, index == 0) if is_last_typed_row else frame


def read_full_frame(
    file: TableFile,
    expected_columns: Collection[str],
    report_progress: Callable[[int], None] = lambda row_count: None,
) -> TableFrame:
    frames, size = [], 0
    faults: dict[int, str] = {}
    for frame in read_frames(file, expected_columns):
        if file.is_parquet:  # the other formats limit their text as they decompress it
            size += sum(cells.nbytes for cells in frame.columns.values())
            limits.check_table_bytes(size, f"{file.name}, decompressed,")
        frames.append(frame)
        faults |= frame.faults
        report_progress(len(frame))
    with translate_parse_errors(file.name):  # a decompressed column may exceed Arrow's 2 GB limit
        columns = {
            name: pa.concat_arrays([frame.columns.pop(name) for frame in frames])
            for name in list(frames[0].columns)
        }
    lines = np.concatenate([frame.line_numbers for frame in frames])
    return replace(frames[0], line_numbers=lines, columns=columns, faults=faults)


def estimate_table_shape(file: TableFile, expected_columns: Collection[str]) -> tuple[int, int]:
    """Estimate (row_count, column_count) without parsing the rows."""
    with translate_parse_errors(file.name):
        return _import_format(file).estimate_shape(file, expected_columns)


def _import_format(file: TableFile) -> Any:
    return import_module(f"trainshed.modalities.tabular.formats.{file.format}")
