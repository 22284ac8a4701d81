"""A frozen backbone's embeddings, cached by image content.

A cache is a directory of shards. `NAME.ids` is written after `NAME.npy`, so a shard counts only
once it is complete, and concurrent writers are safe. The array is followed by its SHA-256, which
NumPy ignores.
"""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trainshed.common.errors import DamagedFileError
from trainshed.datasets.labels import SPLITS
from trainshed.datasets.snapshots.dataset_store import ARRAY_FILE_ERRORS
from trainshed.datasets.snapshots.snapshot import Snapshot
from trainshed.modalities.image import decode
from trainshed.recipes import weights
from trainshed.recipes.backbones import get_backbone
from trainshed.recipes.settings import Settings
from trainshed.storage import Store

# Increment when the backbones or the resizing change their output.
VERSION = 2
POOLED = "pooled"
# The backbone's pooled output, or the output of that many of its blocks.
Tap = str | int


class EmbeddingRows:
    """Embeddings of shape (example_count, ...), read lazily from memory-mapped shards."""

    def __init__(self, shards: list[np.ndarray], locations: np.ndarray) -> None:
        self._shards, self._locations = shards, locations
        self.shape = (len(locations), *shards[0].shape[1:])

    def __len__(self) -> int:
        return len(self._locations)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        shard, row = self._locations[rows].T
        result = np.empty((len(row), *self.shape[1:]), self._shards[0].dtype)
        for number in np.unique(shard):
            result[shard == number] = self._shards[number][row[shard == number]]
        return result


@dataclass(frozen=True)
class EmbeddingCache:
    store: Store
    prefix: str

    def find_missing_indices(self, ids: np.ndarray) -> np.ndarray:
        """Return the indices in `ids` of the examples that are not cached."""
        known = {id for _, stored in self.find_shards(ids) for id in stored}
        return np.flatnonzero([id not in known for id in ids.tolist()])

    def add(self, ids: np.ndarray, values: np.ndarray) -> None:
        listing = "\n".join(ids.tolist()).encode()
        name = f"{self.prefix}/{_get_shard_name(listing)}"
        buffer = io.BytesIO()
        np.save(buffer, values)
        buffer.write(hashlib.sha256(buffer.getbuffer()).digest())
        self.store.create(f"{name}.npy", buffer.getvalue())
        self.store.write(f"{name}.ids", listing)

    def get_rows(self, ids: np.ndarray) -> EmbeddingRows:
        shards: list[np.ndarray] = []
        locations: dict[str, tuple[int, int]] = {}
        for name, stored in self.find_shards(ids):
            locations |= {id: (len(shards), row) for row, id in enumerate(stored)}
            shards.append(self._map_shard(f"{name}.npy"))
        return EmbeddingRows(shards, np.array([locations[id] for id in ids.tolist()]))

    def find_shards(self, ids: np.ndarray) -> Iterator[tuple[str, list[str]]]:
        """Yield the name and the ids of each shard that holds any of these examples."""
        requested = set(ids.tolist())
        keys = [entry.key for entry in self.store.list(self.prefix)]
        names = {key.removesuffix(".npy") for key in keys if key.endswith(".npy")}
        for name in (key.removesuffix(".ids") for key in keys if key.endswith(".ids")):
            listing = self.store.get_local_path(f"{name}.ids").read_bytes()
            if name in names and name.endswith(_get_shard_name(listing)):
                stored = listing.decode().split("\n")
                if not requested.isdisjoint(stored):
                    yield name, stored

    def _map_shard(self, key: str) -> np.ndarray:
        try:
            return np.load(self.store.get_local_path(key), mmap_mode="r")
        except ARRAY_FILE_ERRORS:
            self.store.delete(key)
            raise DamagedFileError(
                f"{self.store.get_url(key)} is damaged. Run again to rebuild it."
            ) from None


def verify_shard(content: bytes) -> None:
    """Raise one of `ARRAY_FILE_ERRORS` if it is damaged. Shards before 0.3.0 have no checksum."""
    np.load(stream := io.BytesIO(content))
    size = stream.tell()
    if content[size:] not in (b"", hashlib.sha256(memoryview(content)[:size]).digest()):
        raise ValueError("The shard's SHA-256 is not the recorded one.")


def _get_shard_name(listing: bytes) -> str:
    return hashlib.sha256(listing).hexdigest()[:24]


def count_frozen_blocks(settings: Settings) -> int:
    return get_backbone(str(settings.backbone)).blocks - settings.unfreeze


def list_taps(settings: Settings) -> list[Tap]:
    """Fine-tuning starts from the frozen blocks' output, unless it augments the pixels."""
    if settings.patch_block:
        return [POOLED, settings.patch_block]
    if settings.unfreeze and not settings.augment:
        return [POOLED, count_frozen_blocks(settings)]
    return [POOLED]


def get_detail_view(settings: Settings) -> Settings | None:
    """Return the settings at the higher resolution, if there is one."""
    if not settings.detail_shape:
        return None
    # A phase's name identifies its checkpoints.
    phases = [each.model_copy(update={"name": f"detail-{each.name}"}) for each in settings.phases]
    sizes = {"input_shape": settings.detail_shape, "working_size": settings.detail_size}
    return settings.model_copy(update=sizes | {"phases": tuple(phases)})


def is_exact(split: str) -> bool:
    """Scores must be the saved float32 model's, so only training takes faster arithmetic."""
    return split != "train"


def open_cache(
    store: Store, project: str, settings: Settings, tap: Tap, split: str
) -> EmbeddingCache:
    backbone = str(settings.backbone)
    origin = (weights.get_revision(store, backbone), settings.input_shape, settings.working_size)
    digest = hashlib.sha256(repr((*origin, VERSION, decode.DECODER_VERSION)).encode()).hexdigest()[
        :16
    ]
    name = f"{backbone}-{digest}/{tap}-{'exact' if is_exact(split) else 'fast'}"
    return EmbeddingCache(store, f"projects/{project}/embeddings/{name}")


def has_missing(store: Store, snapshot: Snapshot, settings: Settings) -> bool:
    """Whether the embed step has anything to do for this candidate."""
    return any(
        len(cache.find_missing_indices(ids))
        for cache, ids in _iterate_caches(store, snapshot, settings)
    )


def list_used_keys(store: Store, snapshot: Snapshot, candidates: list[Settings]) -> set[str]:
    """Return the keys that these candidates would read to train on this snapshot."""
    return {
        f"{name}.{suffix}"
        for settings in [*candidates, *filter(None, map(get_detail_view, candidates))]
        for cache, ids in _iterate_caches(store, snapshot, settings)
        for name, _ in cache.find_shards(ids)
        for suffix in ("ids", "npy")
    }


def _iterate_caches(
    store: Store, snapshot: Snapshot, settings: Settings
) -> Iterator[tuple[EmbeddingCache, np.ndarray]]:
    for split in SPLITS if settings.backbone else ():
        ids = snapshot.get_examples(split).ids
        for tap in list_taps(settings):
            yield open_cache(store, snapshot.project, settings, tap, split), ids
