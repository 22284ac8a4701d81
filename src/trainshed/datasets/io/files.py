"""List and read source files in a local directory or below an S3 prefix, by relative path."""

import os
import posixpath
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.common.errors import InputError, TrainshedError
from trainshed.datasets.io.errors import NotAnImageError, UnreadableImageError
from trainshed.datasets.io.locations import (
    canonicalize_location,
    check_location_allowed,
    is_within_root,
)
from trainshed.datasets.limits import MAX_FILE_BYTES
from trainshed.storage import StoreEntry
from trainshed.storage.directory import build_entry

if TYPE_CHECKING:
    from trainshed.storage.s3 import S3Store

SYSTEM_FILE_NAMES = {
    *("__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "__pycache__"),
    *("$recycle.bin", "#recycle", "lost+found", "system volume information"),
}
# Only distinguishes corrupt images from non-image files: formats are detected from content.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".heic", ".heif", ".avif", ".ppm", ".pgm", ".pbm", ".jp2", ".jxl", ".dcm", ".dng"),
}
ESCAPED_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")
READ_ATTEMPTS = 3
OUTSIDE_SOURCE_REASON = "the path is outside the source"
MISSING_FILE_REASON = "there is no such file"
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


class FileUnavailableError(UnreadableImageError):
    """The file is missing or forbidden. Its content may be valid, so the failure is not cached."""


def is_hidden_or_system_file(name: str) -> bool:
    """Return whether a file or directory name is hidden or belongs to the operating system."""
    return name.startswith(".") or name.lower() in SYSTEM_FILE_NAMES


def has_image_suffix(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in IMAGE_SUFFIXES


def escape_invalid_utf8(name: str) -> str:
    """Return `name` with bytes that are not valid UTF-8 replaced by backslash escapes."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def normalize_unicode(name: str) -> str:
    """Normalize to NFC, because macOS stores accented characters decomposed."""
    return unicodedata.normalize("NFC", name)


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise NotAnImageError(f"larger than the limit of {MAX_FILE_BYTES // 10**6} MB per file")


class FileCollection(ABC):
    """Files addressed by relative path: a directory, an S3 prefix or an archive."""

    is_remote = False

    @abstractmethod
    def list_entries(self) -> Iterator[StoreEntry]:
        """Yield all but hidden and system files, in an order that depends only on their names."""

    @abstractmethod
    def read_bytes(self, name: str) -> bytes:
        """Return a file's content.

        Raise `Unreadable` for a failure specific to this file, and `TrainshedError` for any other.
        """


class Directory(FileCollection):
    location: str

    @abstractmethod
    def find_entries(self, names: Collection[str]) -> dict[str, StoreEntry]:
        """Return the entries for those `names` that exist, in any Unicode normalization form."""

    @abstractmethod
    def get_local_path(self, name: str) -> Path:
        """Return a local path to the file, downloading it if needed. No size limit applies."""


class LocalDirectory(Directory):
    def __init__(self, location: str, allowed_locations: Sequence[str] | None) -> None:
        self.location = location
        self._root = Path(location).expanduser()
        self._allowed_locations = allowed_locations
        self._allowed_roots = (
            None
            if allowed_locations is None
            else [canonicalize_location(root) for root in allowed_locations]
        )

    def list_entries(self) -> Iterator[StoreEntry]:
        return self._walk_directory(str(self._root), "", frozenset())

    def find_entries(self, names: Collection[str]) -> dict[str, StoreEntry]:
        entries = {}
        for name in names:
            for variant in dict.fromkeys(
                (name, normalize_unicode(name), unicodedata.normalize("NFD", name))
            ):
                with suppress(OSError, ValueError):
                    entries[name] = build_entry(variant, self.get_local_path(variant).stat())
                    break
        return entries

    def get_local_path(self, name: str) -> Path:
        file = self._root / name
        if "\\x" in name and not file.exists():
            return self._root / ESCAPED_BYTE.sub(
                lambda match: chr(0xDC00 + int(match[1], 16)), name
            )
        return file

    def read_bytes(self, name: str) -> bytes:
        file = self.get_local_path(name)
        if self._allowed_roots is not None:
            target = os.path.realpath(file)
            if not any(is_within_root(target, root) for root in self._allowed_roots):
                raise FileUnavailableError(OUTSIDE_SOURCE_REASON)
        for _ in range(READ_ATTEMPTS):  # network file systems have transient errors
            try:
                if not file.is_file():
                    raise FileUnavailableError(MISSING_FILE_REASON)
                check_file_size(file.stat().st_size)
                return file.read_bytes()
            except (FileNotFoundError, PermissionError) as error:
                raise FileUnavailableError(str(error.strerror).lower()) from error
            except OSError as error:
                last_error = error
        raise TrainshedError(f"{self.location}/{name} could not be read: {last_error.strerror}")

    def _walk_directory(
        self, directory: str, prefix: str, ancestors: frozenset[str]
    ) -> Iterator[StoreEntry]:
        if (real_path := os.path.realpath(directory)) in ancestors:  # symlink cycle
            return
        try:
            with os.scandir(directory) as scan:
                children = sorted(
                    (child.name, child)
                    for child in scan
                    if not is_hidden_or_system_file(child.name)
                )
        except PermissionError as error:
            raise InputError(
                f"{escape_invalid_utf8(directory)} is not readable: permission denied."
            ) from error
        for name, child in children:
            key = prefix + escape_invalid_utf8(name)
            if child.is_symlink():
                check_location_allowed(child.path, self._allowed_locations)
            try:
                is_directory, stat = child.is_dir(), child.stat()
            except OSError:  # a broken symlink, which `read_bytes` reports
                yield StoreEntry(key, 0, 0, "")
                continue
            if is_directory:
                yield from self._walk_directory(child.path, f"{key}/", ancestors | {real_path})
            elif child.is_file():
                yield build_entry(key, stat)


class S3Directory(Directory):
    is_remote = True
    MAX_PREFIX_LISTINGS = 50

    def __init__(self, store: "S3Store") -> None:
        self._store = store
        self.location = store.get_url().rstrip("/")

    def list_entries(self) -> Iterator[StoreEntry]:
        return (
            entry
            for entry in self._store.list()
            if not any(map(is_hidden_or_system_file, entry.key.split("/")))
        )

    def find_entries(self, names: Collection[str]) -> dict[str, StoreEntry]:
        """List only the top-level prefixes of `names`, if few: the bucket may be much larger."""
        requested = {normalize_unicode(name) for name in names}
        prefixes = {name.partition("/")[0] if "/" in name else "" for name in requested}
        if (
            "" in prefixes
            or len(prefixes) > self.MAX_PREFIX_LISTINGS
            or not "".join(prefixes).isascii()
        ):
            prefixes = {""}
        listed = (entry for prefix in prefixes for entry in self._store.list(prefix))
        entries = {
            normalize_unicode(entry.key): entry
            for entry in listed
            if normalize_unicode(entry.key) in requested
        }
        return {
            name: entries[normalize_unicode(name)]
            for name in names
            if normalize_unicode(name) in entries
        }

    def get_local_path(self, name: str) -> Path:
        return self._store.get_local_path(name)

    def read_bytes(self, name: str) -> bytes:
        try:
            return self._store.read(name, check_file_size)
        except FileNotFoundError as error:
            raise FileUnavailableError(MISSING_FILE_REASON) from error


def resolve_location(
    location: str, allowed_locations: Sequence[str] | None
) -> tuple[Directory, StoreEntry | None]:
    """Return `(directory, None)` for a directory, or `(parent directory, entry)` for a file."""
    check_location_allowed(location, allowed_locations)
    if location.startswith("s3://"):
        return _resolve_s3_location(location)
    if "://" in location:
        raise InputError(f"{location} is neither a path nor an s3:// URL. Download it first.")
    path = Path(location).expanduser().absolute()
    try:
        if path.is_file():
            path.open("rb").close()
            return LocalDirectory(str(path.parent), allowed_locations), build_entry(
                path.name, path.stat()
            )
        if not path.is_dir():
            raise InputError(f"{location} does not exist. Check the path.")
    except OSError as error:
        raise InputError(
            f"{location}: {error.strerror}. Check the path and permissions."
        ) from error
    return LocalDirectory(str(path), allowed_locations), None


def _resolve_s3_location(location: str) -> tuple[Directory, StoreEntry | None]:
    from trainshed.storage.s3 import S3Store  # boto3 is slow to import

    store = S3Store(location)
    parent, _, name = location.rpartition("/")
    if name and store.prefix:
        parent_store = S3Store(parent, connection_source=store)
        with suppress(InputError):  # the IAM role may have access below the prefix only
            if entry := parent_store.get_entry(name):
                return S3Directory(parent_store), entry
    return S3Directory(store), None
