"""Training batches: gathered on the device when the data fits there, and prefetched otherwise."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from trainshed.datasets.snapshots.snapshot import InputArray
from trainshed_jobs.runtime.backend import GPUS, ops

# An eighth of the smallest supported GPU's memory. TensorFlow does not report the actual size.
MAX_DEVICE_BYTES = 2**31 if GPUS else 0
CHUNK_BYTES = 2**28 if GPUS else 2**24

DrawAugmentation = Callable[[np.ndarray, int, np.random.Generator], list[np.ndarray]]


class Chunk(NamedTuple):
    """Consecutive batches of one epoch. Each tensor has the shape (capacity, batch_size, ...)."""

    steps: range
    """The indices of its steps in the epoch. The tensors' remaining entries are padding."""
    inputs: list[Any]
    targets: Any


class DeviceSource:
    """A copy of a source in device memory. Indexing returns a backend tensor."""

    def __init__(self, source: InputArray) -> None:
        self.shape = source.shape
        row_count = max(1, CHUNK_BYTES // _get_row_bytes(source))
        starts = range(0, len(source), row_count)
        parts = [ops.convert_to_tensor(source[start : start + row_count]) for start in starts]
        self._values = ops.concatenate(parts)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> Any:
        return ops.take(self._values, rows.astype(np.int32), axis=0)


def load_to_device_if_small(source: InputArray) -> InputArray:
    fits = len(source) * _get_row_bytes(source) <= MAX_DEVICE_BYTES
    return DeviceSource(source) if fits else source


def generate_chunks(
    source: InputArray,
    get_targets: Callable[[np.ndarray], np.ndarray],
    draw_augmentation: DrawAugmentation | None,
    *,
    batch_size: int,
    seed: int,
    first_epoch: int,
) -> Iterator[Chunk]:
    """Yield the chunks of every epoch from `first_epoch` on. They depend on seed and epoch only."""
    # Whole batches keep to one compiled shape. The remainder differs in each epoch.
    step_count = len(source) // batch_size
    batch_bytes = batch_size * _get_row_bytes(source) + get_targets(np.arange(batch_size)).nbytes
    # A power of two, so that a compiled step stays valid while the data set grows.
    capacity = 2 ** int(math.log2(max(1, min(2 * step_count - 1, CHUNK_BYTES / batch_bytes))))
    source = load_to_device_if_small(source)
    for epoch in itertools.count(first_epoch):
        random = np.random.default_rng([seed, epoch])
        order = random.permutation(len(source))[: step_count * batch_size]
        matrices = draw_augmentation(order, epoch, random) if draw_augmentation else []
        for start in range(0, step_count, capacity):
            indices = np.arange(start * batch_size, (start + capacity) * batch_size)
            indices = indices.clip(max=len(order) - 1)
            rows = order[indices]
            arrays = [get_targets(rows), source[rows], *(each[indices] for each in matrices)]
            targets, *inputs = (
                ops.convert_to_tensor(_split_into_batches(each, batch_size)) for each in arrays
            )
            yield Chunk(range(start, min(start + capacity, step_count)), inputs, targets)


def prefetch_items[T](items: Iterator[T]) -> Generator[T]:
    """Compute the next item of an infinite iterator in a thread while the caller uses this one."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, items)
        while True:
            item = future.result()
            future = executor.submit(next, items)
            yield item


def _split_into_batches(values: Any, batch_size: int) -> Any:
    reshape = np.reshape if isinstance(values, np.ndarray) else ops.reshape
    return reshape(values, (-1, batch_size, *values.shape[1:]))


def _get_row_bytes(source: InputArray) -> int:
    return source[np.arange(1)].nbytes
