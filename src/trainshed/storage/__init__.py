"""Key-value file storage in a directory or under an S3 prefix."""

from pathlib import Path

from trainshed.storage.base import Store, StoreEntry
from trainshed.storage.directory import FilesystemStore

__all__ = ["Store", "StoreEntry", "open_store"]


def open_store(location: str) -> Store:
    if location.startswith("s3://"):
        from trainshed.storage.s3 import S3Store  # boto3 is slow to import

        return S3Store(location)
    return FilesystemStore(Path(location))
