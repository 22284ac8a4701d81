"""A data set of Keras, such as `keras:mnist`."""

from contextlib import ExitStack

from trainshed.modalities.image.reader import ImageCollection
from trainshed.modalities.image.source import (
    ImageSource,
    check_image_settings,
)
from trainshed.modalities.source import (
    Source,
    SourceLocation,
    compute_source_digest,
)


def resolve_keras_dataset(location: SourceLocation) -> ImageSource | None:
    name = location.settings.locations[0]
    if not (location.is_single and name.startswith("keras:")):
        return None
    check_image_settings(location.settings, has_file_names=False)

    def open_images(exit_stack: ExitStack) -> ImageCollection:
        from trainshed.modalities.image.readers.arrays import NpzImages
        from trainshed.modalities.image.readers.keras_datasets import fetch_keras_dataset

        return NpzImages(fetch_keras_dataset(location.store, name), name, exit_stack)

    return ImageSource(name, compute_source_digest([], location.settings), open_images)


KERAS_DATASET = Source(
    name="keras_dataset",
    modality="image",
    description="a name such as keras:mnist",
    order=0,
    resolve=resolve_keras_dataset,
)
