"""The interface of a store."""

import hashlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trainshed.common.concurrency import map_in_threads
from trainshed.common.errors import DamagedFileError, MissingFileError

DELETE_THREAD_COUNT = 8
RECOVERY_REMEDY = "Restore it from a backup, or run `trainshed recover`."


class StoreEntry(NamedTuple):
    key: str
    size: int
    modified: float
    revision: str
    """Changes whenever the content may have changed."""


def compute_file_sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class Store(ABC):
    """Writes are atomic. Reading a missing key raises `FileNotFoundError`."""

    @abstractmethod
    def get_url(self, key: str = "") -> str:
        """Return the filesystem path or S3 URL of `key`."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def write(self, key: str, content: bytes) -> None: ...

    @abstractmethod
    def create(self, key: str, content: bytes) -> bool:
        """Write `key` if it does not exist. Exactly one concurrent caller gets True."""

    @abstractmethod
    def upload(self, key: str, file: Path) -> None: ...

    @abstractmethod
    def get_local_path(self, key: str) -> Path:
        """Return a read-only local path for `key`, which must be immutable."""

    @abstractmethod
    def get_entry(self, key: str) -> StoreEntry | None:
        """Return the metadata of `key`, or None if it does not exist."""

    @abstractmethod
    def list(self, prefix: str = "") -> Iterator[StoreEntry]:
        """Yield every file under the directory `prefix`, recursively, sorted by key."""

    @abstractmethod
    def list_directories(self, prefix: str) -> Iterator[str]:
        """Yield the names of the directories directly under `prefix`."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete `key` if it exists."""

    def delete_directory(self, prefix: str) -> None:
        """Delete every file under the directory `prefix`."""
        keys = [entry.key for entry in self.list(prefix)]
        deque(map_in_threads(self.delete, keys, DELETE_THREAD_COUNT), maxlen=0)

    def move_file(self, key: str, file: Path) -> None:
        """Upload `file` to `key`, then delete `file`."""
        self.upload(key, file)
        file.unlink()

    def exists(self, key: str) -> bool:
        return self.get_entry(key) is not None

    def has_checksum(self, key: str, sha256: str) -> bool:
        """Return whether `key` exists and has the checksum `sha256`."""
        return self.exists(key) and compute_file_sha256(self.get_local_path(key)) == sha256

    def get_verified_path(self, key: str, sha256: str, *, is_rebuildable: bool = False) -> Path:
        """Return the local path of `key`; raise `DamagedFileError` unless it matches `sha256`.

        A damaged file that `is_rebuildable` is deleted, so that the next run writes it again.
        """
        remedy = "Run again to rebuild it." if is_rebuildable else RECOVERY_REMEDY
        try:
            file = self.get_local_path(key)
        except FileNotFoundError:
            raise MissingFileError(f"{self.get_url(key)} is missing. {remedy}") from None
        if compute_file_sha256(file) != sha256:
            if is_rebuildable:
                self.delete(key)
            raise DamagedFileError(
                f"{self.get_url(key)} is damaged: its SHA-256 is not the recorded one. {remedy}"
            )
        return file
