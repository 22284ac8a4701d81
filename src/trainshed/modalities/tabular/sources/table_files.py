"""One or several CSV or Parquet files, or a directory of them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings, GroupPattern
from trainshed.datasets.io.files import (
    has_image_suffix,
)
from trainshed.datasets.snapshots.summary import Note
from trainshed.modalities.source import (
    Source,
    SourceLocation,
    compute_source_digest,
    compute_version_stamp,
    reject_settings,
)
from trainshed.modalities.tabular.parsing.files import (
    TABLE_SUFFIXES,
    TableFile,
    find_table_files,
    partition_table_files,
)

IMAGE_KEYS = ("image_size", "colour", "class_level", "image_column", "image_directory")


class TableSource(NamedTuple):
    files: list[TableFile]
    other_file_names: list[str]
    digest: str
    notes: Sequence[Note] = ()


def resolve_table_files(location: SourceLocation) -> TableSource | None:
    if source := find_table_source(location):
        check_table_settings(location.settings)
    return source


TABLE_FILES = Source(
    name="table_files",
    modality="tabular",
    description="a table (.csv, .tsv, .parquet, .xlsx)",
    order=20,
    resolve=resolve_table_files,
)


@lru_cache(maxsize=1)  # the manifest source asks first
def find_table_source(location: SourceLocation) -> TableSource | None:
    """Find the table files by name, without reading them."""
    settings = location.settings
    if not location.is_single:
        files, other_names = find_table_files(
            settings.locations, location.allowed_locations, settings
        )
    elif entry := location.match_file(*TABLE_SUFFIXES):
        files, other_names = [TableFile(entry.key, location.directory, entry, settings)], []
    elif location.file:
        return None
    else:
        files, other_names = partition_table_files(location.directory, location.entries, settings)
        # Images need no suffix, so a table among other files counts only if a label column is set.
        expects_table = settings.all_targets[0].column or not other_names
        if not (files and expects_table) or any(map(has_image_suffix, other_names)):
            return None
    stamps = [compute_version_stamp(file.directory, file.entry, file.name) for file in files]
    digest = compute_source_digest([*stamps, *other_names], settings)
    return TableSource(files, other_names, digest, location.notes)


def check_table_settings(settings: DataSettings) -> None:
    reject_settings(settings, IMAGE_KEYS, "images", "a table")
    if isinstance(settings.group, GroupPattern):
        raise InputError(f"{settings.source} is a table, so `group` must name a column.")
