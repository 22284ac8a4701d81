"""CSV and other delimited text, optionally compressed."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, TextIO

import numpy as np
import pyarrow as pa

from trainshed.config.reading import ReadingSettings
from trainshed.datasets import limits
from trainshed.datasets.io.archives import CORRUPTION_ERRORS
from trainshed.datasets.io.delimited import BLOCK_CHARACTERS, read_csv_blocks, read_lines
from trainshed.datasets.io.headers import find_header
from trainshed.modalities.tabular.parsing.files import TableFile
from trainshed.modalities.tabular.parsing.frame import TableFrame, index_columns
from trainshed.modalities.tabular.parsing.malformed_rows import find_short_rows
from trainshed.modalities.tabular.parsing.numbers import NumberFormat

TextOpener = Callable[[], AbstractContextManager[TextIO]]


def read_frames(file: TableFile, expected: Collection[str]) -> Iterator[TableFrame]:
    return parse_text(partial(open_text, file), file.name, expected, file.settings)


def estimate_shape(file: TableFile, expected: Collection[str]) -> tuple[int, int]:
    return measure_text(partial(open_text, file), file.name, expected, file.settings)


def parse_text(
    open_stream: TextOpener, name: str, expected: Collection[str], settings: ReadingSettings
) -> Iterator[TableFrame]:
    with open_stream() as stream:
        header = find_header(stream, expected, settings)
    indices = index_columns(header.names)
    number_format = NumberFormat(settings.decimal, header.delimiter != ";", bool(settings.decimal))
    empty = dict.fromkeys(indices, pa.array([], pa.string()))
    yield (frame := TableFrame(name, np.empty(0, int), empty, number_format))
    width = max(indices.values(), default=0) + 1
    with open_stream() as stream:
        for block in read_csv_blocks(stream, header):
            yield replace(
                frame,
                line_numbers=block.line_numbers,
                columns={name: block.columns[index] for name, index in indices.items()},
                faults={} if settings.pad_short_rows else find_short_rows(block, width),
            )


def measure_text(
    open_stream: TextOpener, name: str, expected: Collection[str], settings: ReadingSettings
) -> tuple[int, int]:
    with open_stream() as stream:
        header = find_header(stream, expected, settings)
    line_count = size = 0
    with open_stream() as stream:
        while text := stream.read(BLOCK_CHARACTERS) + next(read_lines(stream), ""):
            line_count += text.count("\n") or text.count("\r")
            limits.check_table_bytes(size := size + len(text), name)
    return line_count - header.last_line_number, len(header.names)


@contextmanager
def open_text(file: TableFile) -> Iterator[TextIO]:
    """Decompress and decode `file`. A UTF-16 byte order mark overrides `encoding`."""
    path = file.get_local_path()
    open_binary = DECOMPRESSORS.get(Path(file.entry.key).suffix.lower(), partial(open, mode="rb"))
    try:
        with open_binary(path) as binary:
            head = binary.read(BLOCK_CHARACTERS)
        with open_binary(path) as binary:
            yield io.TextIOWrapper(binary, _select_encoding(head, file.settings), newline="")
    except (*CORRUPTION_ERRORS, OSError) as error:
        if getattr(error, "errno", None):  # an I/O error: format errors have no errno
            raise
        raise ValueError(f"it is truncated or corrupt ({error}). Copy it again.") from error


def _select_encoding(head: bytes, settings: ReadingSettings) -> str:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # One project's files, and those that it predicts, need not share an encoding.
    is_utf8 = not head.isascii() and "\ufffd" not in head.decode(errors="replace")[:-1]
    if is_utf8 or settings.encoding in (None, "utf-8", "utf-16"):
        return "utf-8-sig"
    return str(settings.encoding)


def _open_zip_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
        if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
            raise ValueError("expected one unencrypted member. Extract the table.")
        return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
    ".zip": _open_zip_member,
}
