"""Read images from an `.npz` file in Keras's layout (`x_train`) or MedMNIST's (`train_images`)."""

import io
import math
import re
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Container, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from trainshed.common.concurrency import map_in_threads
from trainshed.common.errors import InputError
from trainshed.datasets import limits
from trainshed.datasets.io.archives import CORRUPTION_ERRORS
from trainshed.datasets.io.errors import UnreadableImageError
from trainshed.datasets.io.files import normalize_unicode
from trainshed.datasets.label_sets import EMPTY_SET, format_label_sets
from trainshed.datasets.labels import TRAIN, UNASSIGNED, Annotation, parse_split_name
from trainshed.modalities.image.decode import Shape, select_white_level
from trainshed.modalities.image.duplicates import fingerprints
from trainshed.modalities.image.pillow_io import (
    check_peak,
    infer_float_white_level,
    resize_arrays,
    scale_to_uint8,
)
from trainshed.modalities.image.reader import DecodedBatch, ImageCollection

BYTES_PER_TASK = 2**20
EXPECTED_LAYOUT = (
    "x_train and y_train, and optionally x_val, y_val, x_test and y_test; or train_images and so on"
)


class ImageArray:
    """One image array, extracted to disk because it may exceed memory."""

    def __init__(self, name: str, file: Path) -> None:
        self.name, self._file = name, file
        array = self._open_memmap()
        self.image_count = len(array)
        self.shape: Shape = array.shape[1:]
        if array.ndim != 4 or self.shape[2] not in (1, 3) or array.dtype.kind not in "buif":
            raise ValueError(
                f"{name} is {array.dtype} of shape {array.shape}. Expected a numeric array of "
                "shape (count, height, width), or (count, height, width, 1 or 3)."
            )
        if not 0 < self.shape[0] * self.shape[1] <= limits.MAX_PIXELS:
            raise ValueError(f"{name}'s images must have 1 to {limits.MAX_PIXELS:,} pixels.")
        self._max_value = 255 if array.dtype == np.uint8 else self._compute_max_value()
        self.max_16bit_value = 0 if infer_float_white_level(self._max_value) else self._max_value

    def read_images(self, rows: np.ndarray, white_level: int) -> np.ndarray:
        """Return the images at `rows` as uint8, shape (len(rows), height, width, channels)."""
        white_level = white_level or select_white_level(self.max_16bit_value)
        try:
            check_peak(self.max_16bit_value, white_level)
        except UnreadableImageError as error:
            raise InputError(f"{self.name}: {error}.") from error
        images = np.array(self._open_memmap()[rows], order="C")
        if images.dtype == np.uint8:
            return images
        return scale_to_uint8(
            images, infer_float_white_level(self._max_value, white_level) or white_level
        )

    def _compute_max_value(self) -> float:
        max_value, step = 0.0, BYTES_PER_TASK // math.prod(self.shape) + 1
        for start in range(0, self.image_count, step):
            values = self._open_memmap()[start : start + step]
            if not (values.min() >= 0 and float(values.max()) <= 65535):
                raise ValueError(
                    f"{self.name} has values from {values.min()} to {values.max()}. "
                    "Expected pixel values from 0 to 1, 0 to 255 or 0 to 65535."
                )
            max_value = max(max_value, float(values.max()))
        return max_value

    def _open_memmap(self) -> np.ndarray:
        """Create a new memory map per call, so that pages already read do not stay resident."""
        array = np.load(self._file, mmap_mode="r")
        return array[..., None] if array.ndim == 3 else np.atleast_1d(array)


class NpzImages(ImageCollection):
    """The images and labels of all splits in one `.npz` file."""

    def __init__(
        self, file: Path, location: str, exit_stack: ExitStack, requires_labels: bool = True
    ) -> None:
        self._requires_labels = requires_labels
        self.names, self._labels, self._arrays = [], list[Annotation | None](), list[ImageArray]()
        directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="trainshed-")))
        try:
            with zipfile.ZipFile(file) as archive:
                limits.check_uncompressed_size(
                    sum(member.file_size for member in archive.infolist()), location
                )
                self._extract_arrays(archive, directory, location)
        except CORRUPTION_ERRORS as error:
            raise InputError(f"{location} is truncated or corrupt. Save it again.") from error
        except ValueError as error:
            raise InputError(f"{location}: {error}") from error
        self._start_indices = np.cumsum([0, *(array.image_count for array in self._arrays)])

    def get_annotations(self, indices: Sequence[int]) -> list[Annotation | None]:
        return [self._labels[index] for index in indices]

    def read_content(self, index: int) -> bytes:
        array_index = int(np.searchsorted(self._start_indices, index, "right")) - 1
        rows = np.array([index - self._start_indices[array_index]])
        [pixels], content = (
            self._arrays[array_index].read_images(rows, self.white_level),
            io.BytesIO(),
        )
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(content, "PPM")
        return content.getvalue()

    def estimate_typical_shape(self) -> Shape:
        return max(self._arrays, key=lambda array: array.image_count).shape

    def find_max_16bit_value(self) -> float:
        return max(array.max_16bit_value for array in self._arrays)

    def read_batches(
        self, indices: Sequence[int], shapes: Collection[Shape], skip_ids: Container[bytes]
    ) -> Iterator[DecodedBatch]:
        requested, tasks = np.asarray(indices), []
        for array, start in zip(self._arrays, self._start_indices, strict=False):
            array_indices = requested[
                (requested >= start) & (requested < start + array.image_count)
            ]
            step = BYTES_PER_TASK // max(map(math.prod, [array.shape, *shapes])) + 1
            tasks += [
                (array, start, array_indices[offset : offset + step])
                for offset in range(0, len(array_indices), step)
            ]
        return map_in_threads(lambda task: self._read_batch(*task, shapes, skip_ids), tasks, 1)

    def _read_batch(
        self,
        array: ImageArray,
        start: int,
        indices: np.ndarray,
        shapes: Collection[Shape],
        skip_ids: Container[bytes],
    ) -> DecodedBatch:
        images = array.read_images(indices - start, self.white_level)
        header = str(array.shape).encode()
        ids = [fingerprints.compute_content_id(header + image.tobytes()) for image in images]
        outcomes: dict = dict(zip(indices.tolist(), ids, strict=True))
        is_new = np.array([id not in skip_ids for id in ids])
        if not is_new.any():
            return DecodedBatch(
                outcomes, np.empty(0, fingerprints.FINGERPRINT_DTYPE), np.empty(0, np.uint8)
            )
        images = images[is_new]
        pixels = {shape: resize_arrays(images, shape) for shape in shapes}
        return DecodedBatch(
            outcomes, *fingerprints.fingerprint_arrays(np.array(ids)[is_new], images), pixels
        )

    def _extract_arrays(self, archive: zipfile.ZipFile, directory: Path, location: str) -> None:
        members = {_get_array_role(name): name for name in archive.namelist()}
        splits = {name: parse_split_name(name) for name in members if name.partition("_")[0] == "x"}
        has_training_images = TRAIN in splits.values() or "x" in splits
        if not (has_training_images if self._requires_labels else splits):
            names = ", ".join(name.removesuffix(".npy") for name in members.values())
            raise ValueError(f"found {names or 'no arrays'}. Expected {EXPECTED_LAYOUT}.")

        def extract_member(name: str) -> Path:
            if name not in members:
                raise ValueError(f"{name} is missing. Expected {EXPECTED_LAYOUT}.")
            file = directory / f"{list(members).index(name)}.npy"
            with archive.open(members[name]) as source, file.open("wb") as target:
                shutil.copyfileobj(source, target)
            with file.open("rb") as stream:
                if b"'|O'" in stream.read(128):  # object dtype: loading would run a pickle
                    raise ValueError(
                        f"{name} has dtype object. Save numbers, or convert with .astype(str)."
                    )
            return file

        class_names = np.load(extract_member("class_names")) if "class_names" in members else None
        for name in sorted(splits, key=splits.__getitem__):
            if splits[name] == UNASSIGNED and name != "x" and self._requires_labels:
                continue
            array = ImageArray(members[name].removesuffix(".npy"), extract_member(name))
            limits.check_file_count(len(self.names) + array.image_count, location)
            texts = [""] * array.image_count
            if self._requires_labels:
                labels = np.load(extract_member(f"y{name[1:]}"))
                texts = _convert_labels_to_strings(labels, class_names, array)
            annotations = {
                text: Annotation(normalize_unicode(text), splits[name])
                for text in set(texts)
                if text
            }
            self._labels += map(annotations.get, texts)
            self.names += [f"{array.name}[{row}]" for row in range(array.image_count)]
            self._arrays.append(array)


def _get_array_role(member_name: str) -> str:
    """Return the array's name in Keras's layout: MedMNIST's `val_images` is `x_val`."""
    name = member_name.removesuffix(".npy").lower()
    if match := re.fullmatch(r"(?:(\w+)_)?(images|labels)", name):
        return "_".join(filter(None, ["x" if match[2] == "images" else "y", match[1]]))
    return name


def _convert_labels_to_strings(
    labels: np.ndarray, class_names: np.ndarray | None, array: ImageArray
) -> list[str]:
    """Convert numeric, string, one-hot or multi-hot `labels` to one string per image."""
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "buif":
        if not np.isin(labels, (0, 1)).all():
            raise ValueError(
                f"the 2-D labels of {array.name} are not one-hot or multi-hot: expected 0 or 1."
            )
        if (labels.sum(1) != 1).any() and len(labels) == array.image_count:
            names = np.arange(labels.shape[1]) if class_names is None else class_names.ravel()
            if len(names) != labels.shape[1]:
                raise ValueError(
                    f"{array.name} has {labels.shape[1]} labels and {len(names)} `class_names`."
                )
            texts = format_label_sets(labels, names.astype(str).tolist()).tolist()
            return [text or EMPTY_SET for text in texts]
        labels = labels.argmax(1)
    if labels.shape not in ((array.image_count,), (array.image_count, 1)):
        raise ValueError(
            f"{array.name} has {array.image_count} images, but labels of shape {labels.shape}."
        )
    labels = labels.ravel()
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            return np.where(np.isnan(labels), "", labels.astype(str)).tolist()
        labels = labels.astype(np.int64)
    if class_names is not None and labels.dtype.kind in "ui":
        if (outside := ~np.isin(labels, np.arange(class_names.size))).any():
            raise ValueError(
                f"label index {labels[outside][0]} of {array.name} is outside `class_names` "
                f"(length {class_names.size})."
            )
        labels = class_names.ravel()[labels]
    return [label.decode() if isinstance(label, bytes) else str(label) for label in labels.tolist()]
