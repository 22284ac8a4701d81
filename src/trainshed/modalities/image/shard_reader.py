"""Read pixel shards: large files of concatenated uint8 images of one shape."""

import io
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from trainshed.datasets.snapshots.dataset_store import ARRAY_FILE_ERRORS, DatasetStore


class ShardLayout(NamedTuple):
    """The shard and offset of each image in a list."""

    shards: np.ndarray
    """Each shard's SHA-256."""
    lengths: np.ndarray
    """The number of images in each shard, including unreferenced ones."""
    places: np.ndarray
    """Shape (n, 2): each image's shard index and its row in that shard."""

    @classmethod
    def load(cls, dataset_store: DatasetStore, key: str) -> Self | None:
        try:
            return cls(**np.load(io.BytesIO(dataset_store.store.read(key))))
        except (FileNotFoundError, *ARRAY_FILE_ERRORS):
            return None

    def is_complete(self, blobs: set[str]) -> bool:
        return blobs.issuperset(self.shards.tolist())


class ShardReader:
    """Read shards from local disk, downloading and verifying each on first use."""

    def __init__(self, dataset_store: DatasetStore) -> None:
        self._dataset_store = dataset_store
        self._files: dict[str, Path] = {}

    def read_rows(self, shard: str, shape: tuple[int, ...], rows: np.ndarray) -> np.ndarray:
        """Return the given `rows` of `shard` as uint8 of shape (len(rows), *shape)."""
        if shard not in self._files:
            self._files[shard] = self._dataset_store.get_blob_path(shard)
        # Map per call, so that the pages read do not stay resident in the process.
        mapped = np.memmap(self._files[shard], np.uint8, "r")
        return np.asarray(mapped).reshape(-1, *shape).take(rows, axis=0)


class ShardedPixels:
    """A lazily loaded uint8 array of shape (count, height, width, channels)."""

    def __init__(self, reader: ShardReader, layout: ShardLayout, shape: tuple[int, ...]) -> None:
        self._reader, self._layout = reader, layout
        self.shape = (len(layout.places), *shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        shards, offsets = self._layout.places[rows].T
        names = {
            shard_index: str(self._layout.shards[shard_index]) for shard_index in np.unique(shards)
        }
        if len(names) == 1:
            return self._reader.read_rows(names[shards[0]], self.shape[1:], offsets)
        images = np.empty((len(shards), *self.shape[1:]), np.uint8)
        for shard_index, name in names.items():
            images[shards == shard_index] = self._reader.read_rows(
                name, self.shape[1:], offsets[shards == shard_index]
            )
        return images
