"""What the image sources share."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from trainshed.common.errors import InputError
from trainshed.common.progress import log_progress
from trainshed.config.data import DataSettings
from trainshed.modalities.image.reader import ImageCollection
from trainshed.modalities.image.readers.path_labels import SUBFOLDER
from trainshed.modalities.source import (
    SourceLocation,
    compute_source_digest,
    compute_version_stamp,
    reject_settings,
)
from trainshed.storage import StoreEntry

TABLE_KEYS = ("ignore", "id_column", "keep", "text_columns", "file_column")
COLUMN_KEYS = ("time_column", "date_order", "splits")


class ImageSource(NamedTuple):
    location: str
    digest: str
    open: Callable[[ExitStack], ImageCollection]
    """Opens the images. Downloads, extraction and slow imports are deferred to this call."""


def check_manifest_settings(settings: DataSettings) -> None:
    reject_settings(settings, TABLE_KEYS, "tables", "a manifest of images")


def check_image_settings(settings: DataSettings, has_file_names: bool) -> None:
    """Reject settings that need columns, for an image source that has none."""
    reject_settings(settings, TABLE_KEYS, "tables", "not a table")
    if settings.label or any(target.column for target in settings.targets):
        raise InputError(
            f"`{'label' if settings.label else 'column'}` names a column, but {settings.source} is "
            "not a manifest or a table. Remove it."
        )
    reject_settings(settings, COLUMN_KEYS, "tables and manifests", "neither")
    if settings.group and not has_file_names:
        raise InputError(
            f"{settings.source} has no file names or columns to group by. Remove `group`."
        )
    if isinstance(settings.group, str) and settings.group != SUBFOLDER:
        raise InputError(
            f"`group: {settings.group}` names a column, but {settings.source} is not a manifest. "
            f"Use `group: {SUBFOLDER}`, or `group: {{pattern: ...}}` for a part of the file name."
        )


def create_file_source(
    location: SourceLocation,
    entry: StoreEntry,
    open_file: Callable[[Path, ExitStack], ImageCollection],
) -> ImageSource:
    """Return the source for a single file, which `open_file` receives as a local path."""

    def open_images(exit_stack: ExitStack) -> ImageCollection:
        log_progress(f"Opening {location.file_location} ({entry.size / 10**6:,.0f} MB)")
        return open_file(location.directory.get_local_path(entry.key), exit_stack)

    stamp = compute_version_stamp(location.directory, entry)
    digest = compute_source_digest([stamp], location.settings)
    return ImageSource(location.file_location, digest, open_images)
