"""Read images stored as individual files: in directories, in an archive or listed in a manifest."""

import math
import threading
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from trainshed.common.concurrency import get_cpu_count, map_in_threads
from trainshed.common.progress import track_progress
from trainshed.datasets.io.errors import NotAnImageError, UnreadableImageError
from trainshed.datasets.io.files import FileCollection, FileUnavailableError, has_image_suffix
from trainshed.datasets.labels import Annotation
from trainshed.datasets.limits import MAX_FILE_BYTES
from trainshed.modalities.image.decode import (
    UNKNOWN_WHITE_LEVEL,
    WHITE_LEVELS,
    Shape,
    select_white_level,
)
from trainshed.modalities.image.duplicates import fingerprints
from trainshed.modalities.image.pillow_io import (
    DRAFT_SIDE,
    get_draft_side,
    open_image,
    open_image_at_sides,
)
from trainshed.modalities.image.reader import DecodedBatch, ImageCollection, ReadFailure

SAMPLE_SIZE = 32
FILES_PER_TASK = 16
MAX_DECODER_THREADS = 8
"""More threads only contend for the GIL, and each may hold a large image in memory."""
DOWNLOAD_THREADS = 16
BYTES_PER_TASK = 2**22
MAX_BUFFERED_BYTES = 2**29


class ImageEntry(NamedTuple):
    name: str
    key: str | ReadFailure
    """The file's key in its `FileCollection`, or the reason why it must not be read."""
    size: int = 0


class FileImages(ImageCollection):
    def __init__(
        self,
        files: FileCollection,
        entries: list[ImageEntry],
        version_stamps: list[int] | None,
        annotate: Callable[[Sequence[int]], list[Annotation | None]],
        all_images: bool = False,
    ) -> None:
        self.names, self.version_stamps = [entry.name for entry in entries], version_stamps
        self._files, self._entries, self._annotate = files, entries, annotate
        self._all_images = all_images
        decoder_count = min(get_cpu_count(), MAX_DECODER_THREADS)
        self._decoder_semaphore = threading.Semaphore(decoder_count)
        max_file_size = max(
            (entry.size for entry in entries if entry.size <= MAX_FILE_BYTES), default=0
        )
        max_threads = max(
            1, MAX_BUFFERED_BYTES // (max_file_size + 1)
        )  # each thread buffers one whole file
        self._thread_count = min(
            DOWNLOAD_THREADS if files.is_remote else decoder_count, max_threads
        )

    def get_annotations(self, indices: Sequence[int]) -> list[Annotation | None]:
        return self._annotate(indices)

    def read_content(self, index: int) -> bytes:
        if isinstance(key := self._entries[index].key, ReadFailure):
            raise UnreadableImageError(key.reason)
        return self._files.read_bytes(key)

    def get_expected_image_indices(self) -> Sequence[int]:
        return [index for index in range(len(self.names)) if self._is_expected_image(index)]

    def estimate_typical_shape(self) -> Shape | None:
        shapes = [shape for shape, _ in self._sampled_metadata]
        if not shapes:
            return None
        heights, widths, channels = map(sorted, zip(*shapes, strict=True))
        return heights[len(shapes) // 2], widths[len(shapes) // 2], channels[-1]

    def find_max_16bit_value(self) -> float:
        sampled = [max_value for _, max_value in self._sampled_metadata if max_value]
        if not sampled or min(sampled) > WHITE_LEVELS[-2]:
            return max(sampled, default=0)
        # The sample may miss the brightest images or include an unlabelled one, so scan all.
        return self._scanned_max_16bit_value

    @cached_property
    def _scanned_max_16bit_value(self) -> float:
        annotations, max_value = self.get_annotations(self._candidate_indices), 0.0
        used = [
            index
            for index, annotation in zip(self._candidate_indices, annotations, strict=True)
            if annotation
        ]
        with track_progress("Measuring brightness", len(used)) as advance:
            for metadata in map_in_threads(self._read_metadata, used, self._thread_count):
                max_value = max(max_value, metadata[1] if metadata else 0)
                advance(1)
        return max_value

    def read_batches(
        self, indices: Sequence[int], shapes: Collection[Shape], skip_ids: Container[bytes]
    ) -> Iterator[DecodedBatch]:
        step = min(FILES_PER_TASK, BYTES_PER_TASK // sum(map(math.prod, shapes)) + 1)
        tasks = [indices[start : start + step] for start in range(0, len(indices), step)]
        read_batch = partial(self._read_batch, shapes=shapes, skip_ids=skip_ids)
        batches = map_in_threads(read_batch, tasks, self._thread_count)
        for task, batch in zip(tasks, batches, strict=True):
            if batch.needs_white_level and (max_value := self._scanned_max_16bit_value):
                self.white_level = select_white_level(max_value)
                yield read_batch(task)
            else:
                yield batch

    @cached_property
    def _candidate_indices(self) -> Sequence[int]:
        return self.get_expected_image_indices() or range(len(self.names))

    @cached_property
    def _sampled_metadata(self) -> list[tuple[Shape, float]]:
        sample = self._candidate_indices[:: len(self._candidate_indices) // SAMPLE_SIZE + 1]
        return list(filter(None, map_in_threads(self._read_metadata, sample, self._thread_count)))

    def _read_metadata(self, index: int) -> tuple[Shape, float] | None:
        """Return an image's shape and maximum 16-bit value, or None if it is unreadable."""
        with suppress(UnreadableImageError):
            if isinstance(key := self._entries[index].key, str):
                content = self._files.read_bytes(key)
                with self._decoder_semaphore:
                    image = open_image(content)
                    return (*image.size, image.channels), image.peak
        return None

    def _read_batch(
        self, indices: Sequence[int], shapes: Collection[Shape], skip_ids: Container[bytes]
    ) -> DecodedBatch:
        batch = DecodedBatch(
            {},
            np.empty(len(indices), fingerprints.FINGERPRINT_DTYPE),
            np.empty((len(indices), fingerprints.THUMBNAIL_BYTES), np.uint8),
            {shape: np.empty((len(indices), *shape), np.uint8) for shape in shapes},
        )
        decoded_count, max_value, white_level = 0, 0.0, self.white_level
        for index in indices:
            if isinstance(key := self._entries[index].key, ReadFailure):
                batch.outcomes[index] = key
                continue
            try:
                content = self._files.read_bytes(key)
                batch.outcomes[index] = id = fingerprints.compute_content_id(content)
                if id not in skip_ids:
                    with self._decoder_semaphore:
                        peak = _decode_into_batch(batch, decoded_count, id, content, white_level)
                    decoded_count, max_value = decoded_count + 1, max(max_value, peak)
            except UnreadableImageError as error:
                is_non_image = isinstance(error, NotAnImageError) and not self._is_expected_image(
                    index
                )
                is_permanent = not isinstance(error, FileUnavailableError)
                batch.outcomes[index] = ReadFailure(str(error), is_non_image, is_permanent)
        pixels = {shape: rows[:decoded_count] for shape, rows in batch.pixels.items()}
        return DecodedBatch(
            batch.outcomes,
            batch.fingerprints[:decoded_count],
            batch.thumbnails[:decoded_count],
            pixels,
            needs_white_level=max_value > 0 and white_level == UNKNOWN_WHITE_LEVEL,
        )

    def _is_expected_image(self, index: int) -> bool:
        return self._all_images or has_image_suffix(self.names[index])


def _decode_into_batch(
    batch: DecodedBatch, row: int, content_id: bytes, content: bytes, white_level: int
) -> float:
    """Return the image's maximum 16-bit value, or 0 for an 8-bit image."""
    sides = list({DRAFT_SIDE, *map(get_draft_side, batch.pixels)})
    images = dict(zip(sides, open_image_at_sides(content, sides, white_level), strict=True))
    batch.fingerprints[row], batch.thumbnails[row] = fingerprints.fingerprint_image(
        content_id, images[DRAFT_SIDE]
    )
    for shape, rows in batch.pixels.items():
        rows[row] = images[get_draft_side(shape)].to_array(shape)
    return images[DRAFT_SIDE].peak
