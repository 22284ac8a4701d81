"""Keeps XLA's compilation cache in the store, since a pod's disk does not outlast its run."""

import hashlib
import io
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainshed.storage import Store
from trainshed_jobs.runtime.backend import BACKEND_VERSION, COMPILATION_DIRECTORY, GPUS

# Entries for earlier data accumulate, so an archive above this size is replaced by a new one.
MAX_ARCHIVE_BYTES = 2**28


@contextmanager
def share_compilation_cache(store: Store, project: str, name: str) -> Iterator[None]:
    """On a GPU, restore the project's cache `name`, and store it again if it gains entries."""
    if not GPUS:
        yield
        return
    platform = hashlib.sha256(f"{GPUS[0]} {BACKEND_VERSION}".encode()).hexdigest()[:16]
    key = f"projects/{project}/compiled/{name}-{platform}.tar"
    COMPILATION_DIRECTORY.mkdir(mode=0o700, exist_ok=True)
    if (entry := store.get_entry(key)) and entry.size <= MAX_ARCHIVE_BYTES:
        with (
            suppress(tarfile.ReadError),
            tarfile.open(fileobj=io.BytesIO(store.read(key))) as archive,
        ):
            # Listing first detects a truncated archive before it leaves a partial entry.
            archive.extractall(COMPILATION_DIRECTORY, archive.getmembers(), filter="data")
    restored_paths = set(COMPILATION_DIRECTORY.rglob("*"))
    yield
    if set(COMPILATION_DIRECTORY.rglob("*")) != restored_paths:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            archive.add(COMPILATION_DIRECTORY, ".")
        store.write(key, buffer.getvalue())
