"""List and read the input files for prediction."""

import io
import os
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from trainshed.common.concurrency import get_cpu_count
from trainshed.common.environment import Environment
from trainshed.common.errors import InputError
from trainshed.config.data import DataSettings
from trainshed.config.reading import ReadingSettings
from trainshed.datasets.io.archives import ARCHIVE_SUFFIXES
from trainshed.datasets.io.errors import UnreadableImageError
from trainshed.datasets.io.files import MISSING_FILE_REASON, has_image_suffix, resolve_location
from trainshed.modalities.image.decode import decode_image
from trainshed.modalities.image.source import ImageSource
from trainshed.modalities.image.sources.manifest import EXPORT_SUFFIXES
from trainshed.modalities.modality import BYTES_PER_BATCH, InputBatch
from trainshed.modalities.source import SourceLocation
from trainshed.modalities.tabular.parsing.files import PARQUET_SUFFIXES, TABLE_SUFFIXES
from trainshed.problems.model_card import ModelCard
from trainshed.storage import open_store

CONTAINER_SUFFIXES = (*ARCHIVE_SUFFIXES, *TABLE_SUFFIXES, *EXPORT_SUFFIXES, ".npz")
SAMPLED_FILES = 50
MAX_IMAGES_PER_BATCH = 2048
DOWNLOADS_PER_CORE = 4  # downloads are I/O-bound; extra threads slow local reads


class InputFile(NamedTuple):
    name: str
    read: Callable[[], bytes]


def list_inputs(
    location: str, allowed_locations: Sequence[str] | None = None
) -> Iterator[InputFile]:
    """Yield one file, or the files below a directory or S3 prefix, in a stable order.

    Hidden and system files are skipped.
    """
    directory, file = resolve_location(location, allowed_locations)
    entry = None
    for entry in [file] if file else directory.list_entries():
        yield InputFile(entry.key, partial(directory.read_bytes, entry.key))
    if entry is None:
        raise InputError(f"{location} contains no files. Check the location.")


def create_input_reader(
    location: str, allowed_locations: Sequence[str] | None = None
) -> Callable[[str], bytes]:
    """Return a function that reads an input by name.

    It raises `UnreadableImageError` for an input that is missing, forbidden or too large.
    """
    return resolve_location(location, allowed_locations)[0].read_bytes


def open_inputs(
    location: str,
    allowed_locations: Sequence[str] | None,
    settings: ReadingSettings,
    white_level: int,
    cleanup: ExitStack,
) -> tuple[Iterable[str], Callable[[str], bytes]]:
    """Return the names of the images at any source, and a function that reads one by name.

    A directory of images gives all its files, whether or not a label file lists them.
    """
    if not _holds_images(location, allowed_locations):
        names = (item.name for item in list_inputs(location, allowed_locations))
        return names, create_input_reader(location, allowed_locations)
    from trainshed.modalities.snapshotting import resolve_source  # it imports this modality

    store = open_store(Environment.from_environ().store)  # holds Keras's data sets
    data_settings = DataSettings(data=location, **settings.model_dump())
    _, source = resolve_source(
        SourceLocation(store, data_settings, allowed_locations, requires_labels=False)
    )
    if not isinstance(source, ImageSource):
        raise InputError(
            f"The model takes images, but no column of {location} holds or names any. Check the "
            "input, or the project's `image_column`."
        )
    images = source.open(cleanup)
    images.white_level = white_level
    if not (indices := {name: index for index, name in enumerate(images.names)}):
        raise InputError(f"{location} contains no images. Check the location.")

    def read_image(name: str) -> bytes:
        if name not in indices:
            raise UnreadableImageError(MISSING_FILE_REASON)
        return images.read_content(indices[name])

    return indices, read_image


def _holds_images(location: str, allowed_locations: Sequence[str] | None) -> bool:
    """Return whether `location` holds or lists images, rather than being image files."""
    if location.startswith("keras:"):
        return True
    directory, file = resolve_location(location, allowed_locations)
    if file:
        return file.key.lower().endswith(CONTAINER_SUFFIXES)
    names = [entry.key.lower() for entry in islice(directory.list_entries(), SAMPLED_FILES)]
    return not any(map(has_image_suffix, names)) and any(
        name.endswith(PARQUET_SUFFIXES) and not name.endswith("metadata.parquet") for name in names
    )


def decode_model_input(card: ModelCard, content: bytes) -> np.ndarray:
    """Decode an image file to uint8 (height, width, channels), as `card.input_shape` gives."""
    height, width, channels = card.input_shape
    return decode_image(content, (height, width, channels), card.white)


def decode_batches(
    names: Sequence[str],
    read_file: Callable[[str], bytes],
    card: ModelCard,
    *,
    remote: bool,
) -> Iterator[InputBatch]:
    """Yield decoded images. The next batch is decoded while the caller processes this one."""

    def decode_file(name: str) -> np.ndarray | str:
        try:
            return decode_model_input(card, read_file(name))
        except UnreadableImageError as error:
            return str(error)

    batch_size = min(
        MAX_IMAGES_PER_BATCH, max(1, BYTES_PER_BATCH // int(np.prod(card.input_shape)))
    )
    with ThreadPoolExecutor(get_cpu_count() * (DOWNLOADS_PER_CORE if remote else 1)) as pool:
        prefetched = pool.map(decode_file, names[:batch_size])
        for start in range(0, len(names), batch_size):
            images = list(prefetched)
            prefetched = pool.map(decode_file, names[start + batch_size : start + 2 * batch_size])
            errors = [image if isinstance(image, str) else None for image in images]
            pixels = [image for image in images if not isinstance(image, str)]
            yield InputBatch(names[start : start + batch_size], errors, pixels)


def build_labelling_urls(location: str, names: Sequence[str], pixels: np.ndarray) -> list[str]:
    """Return a URL that Label Studio can display for each named image at `location`.

    An image that is not a plain file below `location` is embedded, as the model received it.
    """
    if _holds_images(location, None):
        return list(map(_encode_data_url, pixels))
    is_file = resolve_location(location, None)[1] is not None
    paths = [location if is_file else f"{location.rstrip('/')}/{name}" for name in names]
    if "://" in location:
        return paths
    return [f"/data/local-files/?d={quote(os.fsencode(path[1:]))}" for path in paths]


def _encode_data_url(pixels: np.ndarray) -> str:
    from PIL import Image  # an unchanged run needs no Pillow

    buffer = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.save(buffer, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{b64encode(buffer.getvalue()).decode()}"
