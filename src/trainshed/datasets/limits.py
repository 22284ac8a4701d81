"""Size limits for sources. docs/data.md and docs/tables.md state the same values."""

from trainshed.common.errors import InputError

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 500 * 10**6
MAX_FILES = 1_000_000
MAX_CLASSES = 10_000
MAX_UNPACKED_BYTES = 200 * 10**9
MAX_TABLE_BYTES = 2 * 10**9
MAX_LINE_CHARACTERS = 10_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 100_000_000


def check_file_count(count: int, location: str) -> None:
    if count > MAX_FILES:
        raise InputError(
            f"{location} exceeds the limit of {MAX_FILES:,} files or rows. Set `data` to a subset."
        )


def check_uncompressed_size(size: int, location: str) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{location} exceeds the limit of {MAX_UNPACKED_BYTES // 10**9} GB uncompressed. "
            "Provide the images as class directories instead."
        )


def check_table_bytes(size: int, location: str) -> None:
    if size > MAX_TABLE_BYTES:
        raise InputError(
            f"{location} exceeds the limit of {MAX_TABLE_BYTES // 10**9} GB for a table. "
            "Set `data` to a subset."
        )


def check_table_shape(row_count: int, column_count: int, location: str) -> None:
    if row_count > MAX_ROWS or row_count * column_count > MAX_CELLS:
        raise InputError(
            f"{location} has {row_count:,} rows of {column_count:,} columns, and the limits are "
            f"{MAX_ROWS:,} rows and {MAX_CELLS:,} cells. Set `data` to a subset."
        )
