"""An `.npz` file of image arrays."""

from contextlib import ExitStack
from pathlib import Path

from trainshed.modalities.image.reader import ImageCollection
from trainshed.modalities.image.source import (
    ImageSource,
    check_image_settings,
    create_file_source,
)
from trainshed.modalities.source import (
    Source,
    SourceLocation,
)


def resolve_npz(location: SourceLocation) -> ImageSource | None:
    if not (entry := location.match_file(".npz")):
        return None
    check_image_settings(location.settings, has_file_names=False)

    def open_images(file: Path, exit_stack: ExitStack) -> ImageCollection:
        from trainshed.modalities.image.readers.arrays import NpzImages

        return NpzImages(file, location.file_location, exit_stack, location.requires_labels)

    return create_file_source(location, entry, open_images)


NPZ = Source(
    name="npz", modality="image", description="an .npz file", order=50, resolve=resolve_npz
)
