"""A zip or tar archive of class directories, or of images and label files."""

from contextlib import ExitStack
from pathlib import Path

from trainshed.datasets.io import archives
from trainshed.modalities.image.reader import ImageCollection
from trainshed.modalities.image.source import (
    ImageSource,
    create_file_source,
)
from trainshed.modalities.source import (
    Source,
    SourceLocation,
)


def resolve_archive(location: SourceLocation) -> ImageSource | None:
    if not (entry := location.match_file(*archives.ARCHIVE_SUFFIXES)):
        return None
    settings = location.settings

    def open_images(file: Path, exit_stack: ExitStack) -> ImageCollection:
        from trainshed.modalities.image.readers.directory_images import open_directory_images
        from trainshed.modalities.image.readers.image_files import FileImages, ImageEntry

        archive = archives.open_archive(file, location.file_location, exit_stack, settings.encoding)
        entries = list(archive.list_entries())
        if not location.requires_labels:
            image_entries = [ImageEntry(entry.key, entry.key) for entry in entries]
            return FileImages(archive, image_entries, None, lambda indices: [None] * len(indices))
        images = open_directory_images(archive, entries, None, settings)
        images.notes = [*images.notes, *archive.findings]
        return images

    return create_file_source(location, entry, open_images)


ARCHIVE = Source(
    name="archive",
    modality="image",
    description=f"an archive ({', '.join(archives.ARCHIVE_SUFFIXES)})",
    order=50,
    resolve=resolve_archive,
)
