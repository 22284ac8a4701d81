"""Write pixel shards. New images are appended; small or sparsely used shards are compacted."""

import hashlib
import math
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.modalities.image.shard_reader import ShardLayout, ShardReader

SHARD_BYTES = 2**28
MAX_SMALL_SHARDS = 4
MIN_SHARD_UTILISATION = 0.75
COMPACTION_BATCH_BYTES = 2**25


class ShardWriter:
    """Store images of one shape, keyed by ledger row."""

    def __init__(
        self, dataset_store: DatasetStore, shape: tuple[int, ...], cleanup: ExitStack
    ) -> None:
        self._dataset_store, self._shape, self._image_bytes = dataset_store, shape, math.prod(shape)
        self._capacity = max(1, SHARD_BYTES // self._image_bytes)
        self._temporary_directory = Path(
            cleanup.enter_context(tempfile.TemporaryDirectory(prefix="trainshed-"))
        )
        self._uploader = cleanup.enter_context(ThreadPoolExecutor(1))
        self._upload: Future[None] | None = None
        self.locations: dict[int, tuple[int, int]] = {}
        self._shards: list[str] = []
        self._lengths: list[int] = []
        self._open_length, self._open_digest = 0, hashlib.sha256()

    def reuse_layout(self, layout: ShardLayout, rows: Sequence[int], blobs: set[str]) -> None:
        """Reuse the stored images of `layout` whose shards are in `blobs`."""
        self._shards, self._lengths = layout.shards.tolist(), layout.lengths.tolist()
        self.locations = {
            row: (shard, offset)
            for row, (shard, offset) in zip(rows, layout.places.tolist(), strict=True)
            if self._shards[shard] in blobs
        }

    def add_images(self, rows: Sequence[int], images: np.ndarray) -> None:
        """Append the uint8 `images`, shape (len(rows), *shape), whose rows are not stored yet."""
        new_rows = {row: index for index, row in enumerate(rows) if row not in self.locations}
        self._append_images(
            list(new_rows),
            images if len(new_rows) == len(rows) else images[list(new_rows.values())],
        )

    def finalise_layout(self, rows: Sequence[int]) -> ShardLayout:
        """Compact and upload the shards, and return the layout of `rows`. Other rows are unused."""
        self._compact_shards(list(dict.fromkeys(rows)))
        self._close_shard()
        self._wait_for_upload()
        locations = np.array([self.locations[row] for row in rows], np.int32)
        used, locations[:, 0] = np.unique(locations[:, 0], return_inverse=True)
        return ShardLayout(np.array(self._shards)[used], np.array(self._lengths)[used], locations)

    def _compact_shards(self, rows: list[int]) -> None:
        shards, offsets = np.array([self.locations[row] for row in rows]).T
        lengths = np.array(self._lengths, int)
        used_counts = np.bincount(shards, minlength=len(lengths))[: len(lengths)]
        small = (used_counts > 0) & (lengths < self._capacity / 2)
        needs_compaction = (used_counts < MIN_SHARD_UTILISATION * lengths) | (
            small & (small.sum() >= MAX_SMALL_SHARDS)
        )
        reader, batch_size = (
            ShardReader(self._dataset_store),
            COMPACTION_BATCH_BYTES // self._image_bytes + 1,
        )
        for shard in np.flatnonzero(needs_compaction & (used_counts > 0)):
            self._wait_for_upload()
            indices = np.flatnonzero(shards == shard)
            for batch in np.array_split(indices, -(-len(indices) // batch_size)):
                images = reader.read_rows(self._shards[shard], self._shape, offsets[batch])
                self._append_images([rows[index] for index in batch], images)

    def _append_images(self, rows: list[int], images: np.ndarray) -> None:
        while rows:
            free_rows = self._capacity - self._open_length
            content = np.ascontiguousarray(images[:free_rows]).data
            with self._get_open_shard_path().open("ab") as stream:
                stream.write(content)
            self._open_digest.update(content)
            for row in rows[:free_rows]:
                self.locations[row] = (len(self._shards), self._open_length)
                self._open_length += 1
            if self._open_length == self._capacity:
                self._close_shard()
            rows, images = rows[free_rows:], images[free_rows:]

    def _close_shard(self) -> None:
        """Upload the open shard in the background while decoding continues."""
        if self._open_length:
            self._wait_for_upload()
            sha256 = self._open_digest.hexdigest()
            self._upload = self._uploader.submit(
                self._upload_shard, self._get_open_shard_path(), sha256
            )
            self._shards.append(sha256)
            self._lengths.append(self._open_length)
            self._open_length, self._open_digest = 0, hashlib.sha256()

    def _upload_shard(self, file: Path, sha256: str) -> None:
        self._dataset_store.store.move_file(self._dataset_store.get_blob_key(sha256), file)

    def _wait_for_upload(self) -> None:
        if self._upload:
            self._upload.result()

    def _get_open_shard_path(self) -> Path:
        return self._temporary_directory / str(len(self._shards))
