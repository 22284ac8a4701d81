"""Find the files that make up a table."""

import posixpath
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from trainshed.common.errors import InputError
from trainshed.common.finding import Finding
from trainshed.config.reading import DEFAULT_READING, ReadingSettings
from trainshed.datasets.io.files import (
    TEXT_SUFFIXES,
    Directory,
    normalize_unicode,
    resolve_location,
)
from trainshed.datasets.snapshots.summary_builder import (
    get_ignored_file_findings,
)
from trainshed.storage import StoreEntry

PARQUET_SUFFIXES = (".parquet", ".pq")
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
FORMATS_BY_SUFFIX = {
    **{
        suffix + compression: "delimited_text"
        for suffix in (*TEXT_SUFFIXES, ".data", ".dat", ".tab")
        for compression in ("", *COMPRESSION_SUFFIXES)
    },
    **dict.fromkeys(PARQUET_SUFFIXES, "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
}
"""The values are modules of `trainshed.modalities.tabular.formats`."""
TABLE_SUFFIXES = tuple(FORMATS_BY_SUFFIX)
DIRECTORY_TABLE_SUFFIXES = tuple(
    suffix for suffix in TABLE_SUFFIXES if suffix.startswith((".csv", ".tsv", *PARQUET_SUFFIXES))
)
"""In a directory, other formats are more likely documentation if there are any of these."""


class TableFile(NamedTuple):
    name: str
    """The prefix of its row names, as in `birds.csv:2`."""
    directory: Directory
    entry: StoreEntry
    settings: ReadingSettings = DEFAULT_READING
    partition_path: str | None = None
    """The path whose `name=value` directories are columns, if not `entry.key`."""

    @property
    def suffix(self) -> str:
        return next(filter(self.entry.key.lower().endswith, TABLE_SUFFIXES))

    @property
    def format(self) -> str:
        return FORMATS_BY_SUFFIX[self.suffix]

    @property
    def location(self) -> str:
        return f"{self.directory.location.rstrip('/')}/{self.entry.key}"

    @property
    def stem(self) -> str:
        return normalize_unicode(posixpath.basename(self.entry.key)[: -len(self.suffix)])

    @property
    def is_parquet(self) -> bool:
        return self.entry.key.lower().endswith(PARQUET_SUFFIXES)

    def get_local_path(self) -> Path:
        return self.directory.get_local_path(self.entry.key)


def partition_table_files(
    directory: Directory, entries: Iterable[StoreEntry], settings: ReadingSettings = DEFAULT_READING
) -> tuple[list[TableFile], list[str]]:
    """Split `entries` into table files and the names of other files."""
    entries = list(entries)
    keys = {entry.key for entry in entries if entry.key.lower().endswith(DIRECTORY_TABLE_SUFFIXES)}
    # `~$` marks Excel's lock files.
    keys = keys or {e.key for e in entries if e.key.lower().endswith(".xlsx") and "~$" not in e.key}
    # A compressed copy beside its extracted file would repeat every row.
    keys -= {key + suffix for key in keys for suffix in COMPRESSION_SUFFIXES}
    return (
        [
            TableFile(entry.key, directory, entry, settings)
            for entry in entries
            if entry.key in keys
        ],
        [entry.key for entry in entries if entry.key not in keys],
    )


def find_table_files(
    locations: Sequence[str],
    allowed_locations: Sequence[str] | None,
    settings: ReadingSettings = DEFAULT_READING,
) -> tuple[list[TableFile], list[str]]:
    """Return the table files at or below `locations`, and the names of the other files there.

    Table files are deduplicated and get unique names.
    """
    by_location: dict[str, TableFile] = {}
    other_file_names = []
    for location in locations:
        directory, entry = resolve_location(location, allowed_locations)
        if entry is None:
            files, non_table_names = partition_table_files(
                directory, directory.list_entries(), settings
            )
            other_file_names += non_table_names
        else:
            files = [TableFile(entry.key, directory, entry, settings)] * entry.key.lower().endswith(
                TABLE_SUFFIXES
            )
        if not files:
            raise InputError(
                f"There is no table at {location}. Provide files ending in .csv, .tsv, .parquet or "
                ".xlsx, or a directory of them."
            )
        by_location |= {file.location: file for file in files}
    files = list(by_location.values())
    if len({file.name for file in files}) < len(files):
        files = [
            file._replace(name=path)
            for file, path in zip(files, get_relative_paths(files), strict=True)
        ]
    return files, other_file_names


def get_relative_paths(files: Sequence[TableFile]) -> list[str]:
    """Return the paths of `files` relative to their deepest common directory."""
    prefix_length = posixpath.commonprefix([file.location for file in files]).rfind("/") + 1
    return [file.location[prefix_length:] for file in files]


def get_non_table_findings(file_names: Sequence[str]) -> list[Finding]:
    return get_ignored_file_findings(file_names, "not .csv, .tsv or .parquet")
