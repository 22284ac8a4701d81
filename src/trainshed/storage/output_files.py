"""Output files at locations that users choose, which must not replace a user's own file.

Each write leaves a receipt in the store, at `outputs/<hash of the location>/<size>-<SHA-256>`. It
holds the project's name. An existing file is replaced only if it matches a receipt.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trainshed.common.environment import resolve_location
from trainshed.common.errors import InputError, TrainshedError
from trainshed.storage import Store, StoreEntry, open_store
from trainshed.storage.base import compute_file_sha256


@dataclass(frozen=True)
class OutputFile:
    store: Store
    """Holds the receipts."""
    project: str
    location: str
    """A path or an `s3://` URL."""
    overwrite: bool = False
    """Whether to replace an existing file that has no receipt."""
    require_same_project: bool = False
    """Whether to ignore the receipts of other projects."""

    def get_entry(self) -> StoreEntry | None:
        """Return the metadata of the existing file, if there is one."""
        return self._directory.get_entry(self._name)

    def check_replaceable(self, *, verify_content: bool = False) -> None:
        """Raise `InputError` if a write would replace a file without a receipt.

        By default only sizes are compared, so that a command fails early without a download.
        """
        entry = None if self.overwrite else self.get_entry()
        if not entry or not entry.size:
            return
        checksums = [
            receipt.key.rpartition("-")[2]
            for receipt in self.store.list(self._receipt_prefix)
            if receipt.key.startswith(f"{self._receipt_prefix}/{entry.size}-")
            and (not self.require_same_project or self.store.read(receipt.key) == self._owner)
        ]
        if not checksums or (verify_content and self._compute_sha256() not in checksums):
            writer = f"project {self.project!r}" if self.require_same_project else "Trainshed"
            raise InputError(
                f"The output {self.location} exists and was not written by {writer}, or was "
                "modified since. Remove it or choose another path"
                f"{'' if self.require_same_project else ', or pass --overwrite'}."
            )

    def write(self, content: bytes) -> None:
        """Replace the output atomically with `content`."""
        with self._replace(len(content), hashlib.sha256(content).hexdigest()):
            self._directory.write(self._name, content)

    def upload(self, file: Path) -> None:
        """Replace the output atomically with a copy of `file`."""
        with self._replace(file.stat().st_size, compute_file_sha256(file)):
            self._directory.upload(self._name, file)

    def adopt_existing_file(self) -> None:
        """Write a receipt for the existing file, which the caller has shown to be an output."""
        if entry := self.get_entry():
            self.store.write(
                f"{self._receipt_prefix}/{entry.size}-{self._compute_sha256()}", self._owner
            )

    def has_receipt(self) -> bool:
        return any(self.store.list(self._receipt_prefix))

    @contextmanager
    def _replace(self, size: int, sha256: str) -> Iterator[None]:
        """Keep both receipts during the write, so that a retry after a crash finds its match."""
        self.check_replaceable(verify_content=True)
        key = f"{self._receipt_prefix}/{size}-{sha256}"
        # A read-only store must not block the output; without a receipt it is only protected.
        with suppress(OSError, TrainshedError):
            self.store.write(key, self._owner)
        try:
            yield
        except OSError as error:
            raise InputError(f"{self.location} can't be written: {error.strerror}") from None
        with suppress(OSError, TrainshedError):
            for receipt in list(self.store.list(self._receipt_prefix)):
                if receipt.key != key:
                    self.store.delete(receipt.key)

    def _compute_sha256(self) -> str:
        directory = self._directory  # owns the download
        return compute_file_sha256(directory.get_local_path(self._name))

    @property
    def _directory(self) -> Store:
        """A new store on each access, because a store caches downloads."""
        directory, separator, _ = self.location.rpartition("/")
        return open_store(directory or separator or ".")

    @property
    def _name(self) -> str:
        return self.location.rpartition("/")[2]

    @property
    def _owner(self) -> bytes:
        return self.project.encode()

    @property
    def _receipt_prefix(self) -> str:
        url = resolve_location(self.location).encode(errors="surrogateescape")
        return f"outputs/{hashlib.sha256(url).hexdigest()}"
