"""The split ledger, which records the split of every example that a project has ingested.

Each change is a numbered entry that only one writer can create, so concurrent runs agree.
"""

import re
from contextlib import suppress
from typing import Self

import numpy as np
from pydantic import BaseModel

from trainshed.common.errors import DamagedFileError
from trainshed.datasets.schema import MAX_WHITE_LEVEL, get_modality_name
from trainshed.datasets.snapshots.dataset_store import (
    FORMAT_VERSION,
    DatasetStore,
)


class LedgerEntry(BaseModel, frozen=True):
    """One ledger commit. Entries are small and never deleted, so a number is never reused."""

    format: int = FORMAT_VERSION
    number: int
    state: str
    """The SHA-256 of the ledger's arrays."""
    snapshot: str
    seen: str | None
    """Digest of the source listing and settings; None after a transient read failure."""
    usual_shape: tuple[int, int, int] | None
    """The default image shape; None for tabular data."""
    detail_size: tuple[int, int] | None = None
    """Once set it is kept, so that cached embeddings stay valid as the data grows."""
    white: int = MAX_WHITE_LEVEL
    """White level. Fixed by the first entry, as models and cached embeddings depend on it."""
    is_white_measured: bool = False
    """False in entries of 0.2.0 and earlier, which stored 65,535 if they saw no 16-bit file."""

    @property
    def modality(self) -> str:
        return get_modality_name(has_columns=self.usual_shape is None)

    @classmethod
    def load_latest(cls, dataset_store: DatasetStore) -> Self | None:
        """Return the newest entry that is not damaged."""
        for number in reversed(list_entry_numbers(dataset_store)):
            with suppress(DamagedFileError):
                return cls.load(dataset_store, number)
        return None

    @classmethod
    def load(cls, dataset_store: DatasetStore, number: int) -> Self:
        return cls(**dataset_store.read_record(_get_entry_key(dataset_store, number)))

    def load_arrays(self, dataset_store: DatasetStore) -> dict[str, np.ndarray]:
        return dataset_store.read_arrays(self.state)

    def commit(self, dataset_store: DatasetStore) -> bool:
        """Write this entry; return False if another run has already used its number."""
        key = _get_entry_key(dataset_store, self.number)
        return dataset_store.store.create(key, self.model_dump_json().encode())


def list_entry_numbers(dataset_store: DatasetStore) -> list[int]:
    """Return the numbers of the stored entries in ascending order, damaged ones included."""
    keys = (entry.key for entry in dataset_store.store.list(dataset_store.get_key("ledger")))
    return [int(match[1]) for key in keys if (match := re.search(r"/(\d+)\.json$", key))]


def _get_entry_key(dataset_store: DatasetStore, number: int) -> str:
    return dataset_store.get_key("ledger", f"{number:08}.json")
