"""A store in a local directory."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainshed.common.errors import ReadOnlyStoreError
from trainshed.storage.base import Store, StoreEntry

TEMPORARY_FILE_PREFIX = ".draft-"


def build_entry(key: str, stat: os.stat_result) -> StoreEntry:
    # Include ctime: copy tools can restore mtime, but cannot set ctime.
    return StoreEntry(key, stat.st_size, stat.st_mtime, f"{stat.st_mtime_ns}-{stat.st_ctime_ns}")


class FilesystemStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()

    def get_url(self, key: str = "") -> str:
        return str(self._resolve_key(key))

    def read(self, key: str) -> bytes:
        return self._resolve_key(key).read_bytes()

    def write(self, key: str, content: bytes) -> None:
        with self._create_temporary_path(key) as temporary_path:
            temporary_path.write_bytes(content)
            _fsync_file(temporary_path).replace(self._resolve_key(key))

    def create(self, key: str, content: bytes) -> bool:
        with self._create_temporary_path(key) as temporary_path:
            temporary_path.write_bytes(content)
            try:
                self._resolve_key(key).hardlink_to(_fsync_file(temporary_path))
            except FileExistsError:
                return False
        return True

    def upload(self, key: str, file: Path) -> None:
        with self._create_temporary_path(key) as temporary_path:
            shutil.copyfile(file, temporary_path)
            _fsync_file(temporary_path).replace(self._resolve_key(key))

    def move_file(self, key: str, file: Path) -> None:
        with self._create_temporary_path(key) as temporary_path:
            shutil.move(file, temporary_path)
            _fsync_file(temporary_path).replace(self._resolve_key(key))

    def get_local_path(self, key: str) -> Path:
        return self._resolve_key(key).resolve(strict=True)

    def get_entry(self, key: str) -> StoreEntry | None:
        return (
            build_entry(key, self._resolve_key(key).stat())
            if self._resolve_key(key).is_file()
            else None
        )

    def list(self, prefix: str = "") -> Iterator[StoreEntry]:
        if not self._resolve_key(prefix).is_dir():
            return
        with os.scandir(self._resolve_key(prefix)) as directory_entries:
            children = {child.name + "/" * child.is_dir(): child for child in directory_entries}
        for name, child in sorted(children.items()):
            key = f"{prefix.rstrip('/')}/{name}".lstrip("/")
            if name.endswith("/"):
                yield from self.list(key)
            elif not name.startswith(TEMPORARY_FILE_PREFIX):
                with suppress(FileNotFoundError):  # deleted after the scan
                    yield build_entry(key, child.stat())

    def list_directories(self, prefix: str) -> Iterator[str]:
        return (path.name for path in sorted(self._resolve_key(prefix).glob("*/")))

    def delete_directory(self, prefix: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._resolve_key(prefix))

    def delete(self, key: str) -> None:
        self._resolve_key(key).unlink(missing_ok=True)

    def _resolve_key(self, key: str) -> Path:
        if key.startswith("/") or ".." in key.split("/"):
            raise ValueError(f"Key {key!r} resolves outside the store root {self.root}.")
        return self.root / key

    @contextmanager
    def _create_temporary_path(self, key: str) -> Iterator[Path]:
        temporary_path = self._resolve_key(key).with_name(TEMPORARY_FILE_PREFIX + uuid.uuid4().hex)
        try:
            temporary_path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.touch()
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM):
                raise
            raise ReadOnlyStoreError(
                f"The store at {self.root} can't be written: {error.strerror} for {key}. Training "
                "and prediction both write to it. Grant write access, or correct TRAINSHED_STORE.",
                error.strerror,
            ) from None
        try:
            yield temporary_path
        finally:
            temporary_path.unlink(missing_ok=True)


def _fsync_file(file: Path) -> Path:
    """Flush `file` to disk: the database may reference it only once it is durable."""
    with file.open("rb") as stream:
        os.fsync(stream.fileno())
    return file
