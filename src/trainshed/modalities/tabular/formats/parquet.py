"""A Parquet file. Directories such as `year=2026/` above it add a column each."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainshed.datasets import limits
from trainshed.datasets.io.delimited import translate_parse_errors
from trainshed.modalities.tabular.parsing.files import TableFile
from trainshed.modalities.tabular.parsing.frame import TableFrame, index_columns

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
ROWS_PER_BATCH = 65_536


def read_frames(file: TableFile, expected: Collection[str]) -> Iterator[TableFrame]:
    directories = (file.partition_path or file.entry.key).split("/")[:-1]
    partitions = {
        unquote(name): unquote(value).replace(NULL_PARTITION, "")
        for name, separator, value in (directory.partition("=") for directory in directories)
        if name and separator
    }
    with open_parquet(file) as parquet:
        dictionary_columns = _check_row_groups(parquet.metadata, file.name)
    with open_parquet(file, dictionary_columns) as parquet:
        schema, offset = parquet.schema_arrow, 0
        indices = index_columns(schema.names)

        def create_frame(batch: pa.RecordBatch) -> TableFrame:
            columns = {name: pa.repeat(value, len(batch)) for name, value in partitions.items()}
            columns |= {name: normalize_type(batch.column(i)) for name, i in indices.items()}
            return TableFrame(file.name, np.arange(offset, offset + len(batch)) + 1, columns)

        yield create_frame(pa.RecordBatch.from_pylist([], schema))
        for batch in parquet.iter_batches(ROWS_PER_BATCH):
            decoded_size = sum(map(_get_decoded_size, batch.columns))
            limits.check_table_bytes(decoded_size, f"{file.name}, decompressed,")
            yield create_frame(batch)
            offset += len(batch)


def estimate_shape(file: TableFile, expected: Collection[str]) -> tuple[int, int]:
    with open_parquet(file) as parquet:
        return parquet.metadata.num_rows, len(parquet.schema_arrow)


@contextmanager
def open_parquet(
    file: TableFile, dictionary_columns: Collection[str] = ()
) -> Iterator[pq.ParquetFile]:
    with translate_parse_errors(file.name), file.get_local_path().open("rb") as stream:
        try:
            yield pq.ParquetFile(stream, read_dictionary=list(dictionary_columns))
        except MemoryError as error:
            raise ValueError("it does not fit in memory when decompressed.") from error
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"invalid Parquet file ({error}). Write it again.") from error


def normalize_type(cells: pa.Array) -> pa.Array:
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if cells.type in (pa.string(), pa.large_string(), pa.string_view()):
        return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")
    return cells.cast(pa.float32()) if pa.types.is_float16(cells.type) else cells


def _check_row_groups(metadata: pq.FileMetaData, file_name: str) -> set[str]:
    """Check each batch's decompressed size, and return the dictionary-encoded text columns.

    The recorded sizes count a dictionary's value once, however many rows repeat it.
    """
    names = set()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        batch_size = group.total_byte_size * ROWS_PER_BATCH // max(group.num_rows, ROWS_PER_BATCH)
        limits.check_table_bytes(batch_size, f"{file_name}, decompressed,")
        names |= {
            column.path_in_schema
            for column in map(group.column, range(group.num_columns))
            if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page
        }
    return names


def _get_decoded_size(cells: pa.Array) -> int:
    """Return the bytes that `cells` occupies once its dictionary, if any, is decoded."""
    if pa.types.is_dictionary(cells.type):
        with suppress(pa.ArrowNotImplementedError):  # neither text nor binary
            return pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
    return cells.nbytes
