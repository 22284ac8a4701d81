"""Key layout and serialisation of a project's dataset files. See docs/formats.md."""

import hashlib
import io
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from trainshed.common.errors import DamagedFileError, InputError, MissingFileError
from trainshed.storage import Store
from trainshed.storage.base import RECOVERY_REMEDY

FORMAT_VERSION = 3
ARRAY_FILE_ERRORS = (BadZipFile, EOFError, ValueError, zlib.error)
"""What `np.load` raises for damaged content."""


@dataclass(frozen=True)
class DatasetStore:
    """The part of a store that holds one project's data."""

    store: Store
    project: str

    def get_key(self, *parts: str) -> str:
        return "/".join(["projects", self.project, "data", *parts])

    def get_blob_key(self, sha256: str) -> str:
        return self.get_key("blobs", sha256)

    def list_blobs(self) -> set[str]:
        return {entry.key.rpartition("/")[2] for entry in self.store.list(self.get_key("blobs"))}

    def write_arrays(self, arrays: dict[str, np.ndarray]) -> str:
        content = serialise_arrays(arrays)
        sha256 = hashlib.sha256(content).hexdigest()
        self.store.write(self.get_blob_key(sha256), content)
        return sha256

    def has_blob(self, sha256: str) -> bool:
        return self.store.exists(self.get_blob_key(sha256))

    def get_blob_path(self, sha256: str) -> Path:
        """Return a blob's local path. A damaged blob is deleted, so that a run rebuilds it."""
        return self.store.get_verified_path(self.get_blob_key(sha256), sha256, is_rebuildable=True)

    def read_arrays(self, sha256: str) -> dict[str, np.ndarray]:
        with np.load(self.get_blob_path(sha256)) as arrays:
            return dict(arrays)

    def read_record(self, key: str) -> dict[str, Any]:
        try:
            record = json.loads(self.store.read(key))
        except FileNotFoundError:
            url = self.store.get_url(key)
            raise MissingFileError(f"{url} is missing. {RECOVERY_REMEDY}") from None
        except ValueError as error:
            raise DamagedFileError(
                f"{self.store.get_url(key)} is damaged: it is not JSON. {RECOVERY_REMEDY}"
            ) from error
        if record["format"] > FORMAT_VERSION:
            raise InputError(
                f"{self.store.get_url(key)} was written by a newer Trainshed (format "
                f"{record['format']}; this version reads {FORMAT_VERSION}). Upgrade Trainshed."
            )
        return record


def serialise_arrays(arrays: dict[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def encode_json_array(value: Any) -> np.ndarray:
    """Encode `value` as JSON in a 1-D uint8 array, which NumPy stores without pickle."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
