"""Convert a Python caller's images to files, so that they pass through the one decoder."""

import csv
import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from trainshed.common.errors import InputError
from trainshed.config.reading import DEFAULT_READING
from trainshed.datasets.io.errors import UnreadableImageError
from trainshed.datasets.schema import MAX_WHITE_LEVEL
from trainshed.modalities.image.decode import select_white_level
from trainshed.modalities.image.inputs import (
    CONTAINER_SUFFIXES,
    InputFile,
    create_input_reader,
    open_inputs,
)
from trainshed.modalities.image.pillow_io import infer_float_white_level, scale_to_uint8

CHANNEL_COUNTS = (1, 3, 4)
IMAGE_TYPES = str | os.PathLike | bytes | io.IOBase | Image.Image


def list_image_objects(inputs: Any, white_level: int, cleanup: ExitStack) -> Iterator[InputFile]:
    """Yield each image of `inputs`. A source is expanded; an object is named by its index."""
    if hasattr(inputs, "columns") or isinstance(inputs, dict):
        raise InputError("The model takes images, not a table. Pass the column of paths alone.")
    if _is_numeric_array(inputs):
        array = np.asarray(inputs)
        is_single = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNEL_COUNTS)
        inputs = _convert_pixels(array[None] if is_single else array, white_level)
    elif isinstance(inputs, IMAGE_TYPES) or not hasattr(inputs, "__iter__"):
        inputs = [inputs]
    get_reader = cache(create_input_reader)

    def read_file(name: str) -> bytes:
        directory, slash, file_name = name.rpartition("/")
        try:
            return get_reader(directory + slash or ".")(file_name)
        except InputError as error:  # its directory is missing
            raise UnreadableImageError(str(error)) from None

    for index, item in enumerate(inputs):
        if not isinstance(item, str | os.PathLike):
            yield InputFile(str(index), _create_encoder(item, white_level))
        elif _is_source(name := os.fspath(item)):
            members, read_member = open_inputs(name, None, DEFAULT_READING, white_level, cleanup)
            for member in members:
                yield InputFile(f"{name.rstrip('/')}/{member}", partial(read_member, member))
        else:
            yield InputFile(name, partial(read_file, name))


def write_image_source(inputs: Any, labels: Sequence[str] | None, directory: Path) -> Path | None:
    """Write labelled `inputs` as a source in `directory`; return None if they are not images."""
    if _is_numeric_array(inputs):
        if np.ndim(inputs) < 3:
            return None
    elif (
        hasattr(inputs, "columns")
        or not all(
            isinstance(item, IMAGE_TYPES) or (_is_numeric_array(item) and np.ndim(item) > 1)
            for item in inputs
        )
        or isinstance(inputs, dict)
    ):
        return None
    if labels is None:
        raise InputError("Images in memory need `labels`, with one label for each image.")
    if _is_numeric_array(inputs):
        np.savez(directory / "images.npz", x=inputs, y=np.array(labels))
        return directory / "images.npz"
    with ExitStack() as cleanup:
        files = list(list_image_objects(inputs, MAX_WHITE_LEVEL, cleanup))
        if len(files) != len(labels):
            raise InputError(f"There are {len(files):,} images, but {len(labels):,} labels.")
        stream = cleanup.enter_context(
            (directory / "images.csv").open("w", encoding="utf-8", newline="")
        )
        writer = csv.writer(stream)
        writer.writerow(("path", "label"))
        for index, (file, label) in enumerate(zip(files, labels, strict=True)):
            try:
                (directory / f"{index}.tiff").write_bytes(file.read())
            except UnreadableImageError as error:
                raise InputError(f"Image {file.name} cannot be read: {error}.") from None
            writer.writerow((f"{index}.tiff", label))  # the decoder ignores the suffix
    return directory / "images.csv"


def _is_source(location: str) -> bool:
    """Tell a collection from one image. An S3 key without a suffix is taken for a prefix."""
    is_prefix = "://" in location and not PurePosixPath(location).suffix
    is_container = location.lower().endswith(CONTAINER_SUFFIXES) or location.startswith("keras:")
    return is_prefix or is_container or Path(location).is_dir()


def _is_numeric_array(value: Any) -> bool:
    return hasattr(value, "__array__") and np.asarray(value).dtype.kind in "buif"


def _create_encoder(item: Any, white_level: int) -> Callable[[], bytes]:
    if isinstance(item, bytes):
        return lambda: item
    if isinstance(item, io.IOBase):
        return item.read
    if isinstance(item, Image.Image):
        try:
            item.load()  # not in a decoder thread, since one image may be listed twice
        except OSError as error:
            raise InputError(f"A PIL image cannot be loaded: {error}") from None
        return partial(_encode_image, item)
    if _is_numeric_array(item):
        [pixels] = _convert_pixels(np.asarray(item)[None], white_level)
        return lambda: _encode_image(Image.fromarray(pixels))
    raise InputError(
        f"Expected an image as a path, bytes, a PIL image or an array, not {type(item).__name__}."
    )


def _convert_pixels(images: np.ndarray, white_level: int) -> np.ndarray:
    """Scale a batch to uint8 as an .npz source does, and drop a channel axis of size 1."""
    if images.ndim != 3 and (images.ndim != 4 or images.shape[3] not in CHANNEL_COUNTS):
        raise InputError(
            "Expected each image as an array of shape (height, width) or (height, width, "
            f"1, 3 or 4), not {images.shape[1:]}."
        )
    if images.dtype != np.uint8 and images.size:
        low, high = float(images.min()), float(images.max())
        if not 0 <= low <= high <= MAX_WHITE_LEVEL:
            raise InputError(
                f"The pixel values range from {low:g} to {high:g}. Expected 0 to 1, 0 to 255 or "
                "0 to 65535: the model normalises them itself."
            )
        level = infer_float_white_level(high, white_level) or white_level
        images = scale_to_uint8(images, level or select_white_level(high))
    return images[..., 0] if images.shape[3:] == (1,) else images


def _encode_image(image: Image.Image) -> bytes:
    """Return an upright, uncompressed TIFF."""
    image, buffer = ImageOps.exif_transpose(image), io.BytesIO()
    (image.convert("RGBA") if image.has_transparency_data else image).save(buffer, "TIFF")
    return buffer.getvalue()
