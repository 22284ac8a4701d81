"""Hugging Face's image folder: `metadata.csv`, `.jsonl` or `.parquet` with `file_name`."""

import json
from typing import Any

import pyarrow as pa

from trainshed.config.data import DataSettings
from trainshed.datasets.io.delimited import read_lines
from trainshed.modalities.image.readers.label_format import IMAGE_COLUMN, LabelFormat, create_frame
from trainshed.modalities.tabular.formats.delimited_text import open_text
from trainshed.modalities.tabular.parsing.files import TableFile
from trainshed.modalities.tabular.parsing.frame import TableFrame
from trainshed.modalities.tabular.parsing.sheets import read_full_frame

FILE_NAME_COLUMN = "file_name"


def read_metadata(file: TableFile, settings: DataSettings) -> TableFrame | None:
    """Read JSON lines or Parquet. A `metadata.csv` is an ordinary manifest."""
    records: list[Any]
    if file.is_parquet:
        records = pa.table(read_full_frame(file, []).columns).to_pylist()
    else:
        with open_text(file) as stream:
            records = [_parse_line(*item) for item in enumerate(read_lines(stream), 1)]
        records = [record for record in records if record]
    if not records or not isinstance(records[0], dict):
        return None
    names = [name for name in records[0] if f"_{name}".endswith(f"_{FILE_NAME_COLUMN}")]
    if not (name := settings.image_column or min(names, key=len, default=None)):
        return None
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("a line is not a JSON object. Correct or remove it.")
    for record in records:
        record[IMAGE_COLUMN] = record.pop(name, "")
    return create_frame(file, records, settings)


def _parse_line(line_number: int, line: str) -> Any:
    try:
        return line.strip() and json.loads(line)
    except ValueError as error:
        raise ValueError(f"line {line_number} is not valid JSON. Correct or remove it.") from error


HUGGING_FACE = LabelFormat(
    name="Hugging Face", order=40, suffixes=(".jsonl", "metadata.parquet"), read=read_metadata
)
