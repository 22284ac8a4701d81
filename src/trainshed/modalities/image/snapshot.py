"""A snapshot of images."""

from functools import cached_property
from typing import Self

import numpy as np

from trainshed.common.errors import TrainshedError
from trainshed.datasets.schema import InputSchema, InputShape
from trainshed.datasets.snapshots.dataset_store import DatasetStore
from trainshed.datasets.snapshots.example_index import ExampleMatch
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.modalities.image.decode import DECODER_VERSION
from trainshed.modalities.image.shard_reader import ShardedPixels, ShardLayout, ShardReader


class ImageSnapshot(Snapshot):
    def get_pixels(self, split: str, shape: InputShape | None = None) -> ShardedPixels:
        """Return uint8 pixels of shape (n, *shape), in the order of `get_examples`.

        `shape` must be one that the snapshot was built with.
        """
        shape = shape or self.shape
        if (layout := self.load_layout(shape)) is None:
            raise TrainshedError(f"Snapshot {self.id} has no pixels of shape {shape}. Run again.")
        locations = layout.places[self._get_split_indices(split)]
        return ShardedPixels(self._shard_reader, layout._replace(places=locations), shape)

    def load_layout(self, shape: InputShape) -> ShardLayout | None:
        return ShardLayout.load(
            self._dataset_store, get_layout_key(self._dataset_store, self.id, shape)
        )

    def get_model_inputs(self, schema: InputSchema, split: str) -> ShardedPixels:
        return self.get_pixels(split, schema.input_shape)

    def match_examples(self, older: Self) -> ExampleMatch:
        return ExampleMatch.from_keys(self.example_index.contents, older.example_index.contents)

    def find_groups_in(self, older: Self, mask: np.ndarray) -> np.ndarray:
        index = self.example_index
        contents = np.concatenate([index.contents, index.former_contents])
        groups = np.concatenate([index.groups, index.former_groups])
        return groups[np.isin(contents, older.example_index.contents[mask])]

    def has_shape(self, shape: InputShape) -> bool:
        return self.load_layout(shape) is not None

    def list_blobs(self) -> list[str]:
        blobs, dataset_store = super().list_blobs(), self._dataset_store
        for entry in dataset_store.store.list(dataset_store.get_key("snapshots", self.id)):
            if entry.key.endswith(".npz") and (
                layout := ShardLayout.load(dataset_store, entry.key)
            ):
                blobs += layout.shards.tolist()
        return blobs

    @cached_property
    def _shard_reader(self) -> ShardReader:
        return ShardReader(self._dataset_store)


def get_layout_key(dataset_store: DatasetStore, snapshot_id: str, shape: InputShape) -> str:
    name = f"pixels-{'x'.join(map(str, shape))}-v{DECODER_VERSION}.npz"
    return dataset_store.get_key("snapshots", snapshot_id, name)
