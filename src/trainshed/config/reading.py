"""Project file keys that state how a source's files are parsed."""

import codecs
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, field_validator

from trainshed.config.base import ConfigSection
from trainshed.config.targets import NonEmptyText

PREDICTION_KEYS = ("encoding", "quoted", "pad_short_rows", "decimal", "image_column")
"""Keys that prediction inherits. The others describe the layout of the training files."""


class ReadingSettings(ConfigSection):
    encoding: NonEmptyText | None = None
    """The encoding, such as `cp1252`, of text files and zip member names that are not UTF-8."""
    delimiter: Annotated[str, Field(pattern=r"^[\t !#-~]$")] | None = None
    """The character between cells. By default, detected."""
    header_line: PositiveInt | None = None
    """The line of the column names, from 1. By default, detected."""
    column_names: tuple[NonEmptyText, ...] = ()
    """The column names of a file without a header."""
    quoted: bool | None = None
    """False if quotation marks are ordinary characters; true if they always enclose a cell."""
    pad_short_rows: bool = False
    """Whether a row with fewer cells than the header always lacks the last ones."""
    decimal: Literal[".", ","] | None = None
    """The decimal separator. By default, as the file's numbers imply."""
    sheet: NonEmptyText | None = None
    """The worksheet of an `.xlsx` file."""
    query: NonEmptyText | None = None
    """The SELECT statement to run, if `data` is a Postgres URL or an Airflow connection."""
    image_column: NonEmptyText | None = None
    """The column of image paths, names or ids. It makes a table a manifest of images."""
    image_directory: NonEmptyText | None = None
    """The directory of a manifest's images, relative to the manifest."""

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding; try cp1252 or utf-16") from None
        return name and codecs.lookup(name).name


DEFAULT_READING = ReadingSettings()
