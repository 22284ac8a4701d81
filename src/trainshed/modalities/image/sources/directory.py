"""A directory or S3 prefix with one subdirectory per class, or with label files."""

from contextlib import ExitStack

from trainshed.modalities.image.reader import ImageCollection
from trainshed.modalities.image.source import (
    TABLE_KEYS,
    ImageSource,
)
from trainshed.modalities.source import (
    Source,
    SourceLocation,
    compute_source_digest,
    compute_version_stamp,
    reject_settings,
)


def resolve_directory(location: SourceLocation) -> ImageSource | None:
    if location.file:
        return None
    directory, entries, settings = location.directory, location.entries, location.settings
    reject_settings(settings, TABLE_KEYS, "tables", "not a table")
    stamps = [compute_version_stamp(directory, entry) for entry in entries]

    def open_images(_: ExitStack) -> ImageCollection:
        from trainshed.modalities.image.readers.directory_images import open_directory_images

        return open_directory_images(directory, entries, stamps, settings)

    return ImageSource(directory.location, compute_source_digest(stamps, settings), open_images)


DIRECTORY = Source(
    name="directory",
    modality="image",
    description="a directory with one subdirectory per class",
    order=90,
    resolve=resolve_directory,
)
