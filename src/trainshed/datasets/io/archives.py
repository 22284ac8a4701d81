"""Read zip and tar archives. Members are never extracted by name, to prevent path traversal."""

import hashlib
import lzma
import os
import posixpath
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from trainshed.common.errors import InputError
from trainshed.common.finding import Finding
from trainshed.common.finding_kinds.reading import NAME_ENCODING
from trainshed.common.progress import track_progress
from trainshed.datasets import limits
from trainshed.datasets.io.errors import UnreadableImageError
from trainshed.datasets.io.files import (
    OUTSIDE_SOURCE_REASON,
    Directory,
    check_file_size,
    escape_invalid_utf8,
    is_hidden_or_system_file,
    normalize_unicode,
)
from trainshed.storage import StoreEntry

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
CORRUPTION_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)
ZIP_ENCRYPTED_FLAG = 1


def open_archive(
    file: Path, location: str, exit_stack: ExitStack, encoding: str | None = None
) -> "Archive":
    """Open `file` as zip or tar, by the suffix of `location`; raise `InputError` if corrupt."""
    try:
        if location.lower().endswith(".zip"):
            return ZipArchive(file, location, exit_stack, encoding)
        return TarArchive(file, location, exit_stack)
    except (*CORRUPTION_ERRORS, OSError) as error:
        if getattr(error, "errno", None):  # an I/O error: gzip and bz2 format errors have no errno
            raise
        raise InputError(
            f"Archive {location} is truncated or corrupt "
            f"({str(error).splitlines()[0].rstrip(':')}). Copy or create it again."
        ) from error


class Archive[Member](Directory):
    def __init__(self, location: str, exit_stack: ExitStack) -> None:
        self.location, self._exit_stack = location, exit_stack
        self.findings: list[Finding] = []
        self._members: dict[str, Member | None] = {}
        """None marks a symlink or a path outside the archive."""

    def list_entries(self) -> Iterator[StoreEntry]:
        return (StoreEntry(name, 0, 0, "") for name in sorted(self._members))

    def find_entries(self, names: Collection[str]) -> dict[str, StoreEntry]:
        entries = {normalize_unicode(entry.key): entry for entry in self.list_entries()}
        return {name: entries[key] for name in names if (key := normalize_unicode(name)) in entries}

    def get_local_path(self, name: str) -> Path:
        path = self._directory / hashlib.sha256(name.encode()).hexdigest()
        try:
            if not path.exists():
                path.write_bytes(self.read_bytes(name))
        except UnreadableImageError as error:
            raise InputError(f"{self.location}: {name} cannot be read: {error}.") from error
        return path

    @cached_property
    def _directory(self) -> Path:
        return Path(
            self._exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="trainshed-"))
        )

    def read_bytes(self, name: str) -> bytes:
        member = self._members[name]
        if member is None:
            raise UnreadableImageError(OUTSIDE_SOURCE_REASON)
        return self._read_member(member)

    def _add_member(self, name: str, member: Member | None) -> None:
        name = _normalize_member_name(name)
        if name.startswith(("/", "../")):
            self._members[name] = None
        elif not any(map(is_hidden_or_system_file, name.split("/"))):
            self._members[name] = member
        limits.check_file_count(len(self._members), self.location)

    @abstractmethod
    def _read_member(self, member: Member) -> bytes: ...


class ZipArchive(Archive[zipfile.ZipInfo]):
    def __init__(
        self, file: Path, location: str, exit_stack: ExitStack, encoding: str | None
    ) -> None:
        super().__init__(location, exit_stack)
        try:  # macOS writes UTF-8 names without setting the UTF-8 flag
            self._zip = exit_stack.enter_context(zipfile.ZipFile(file, metadata_encoding="utf-8"))
        except UnicodeDecodeError:
            try:
                self._zip = exit_stack.enter_context(
                    zipfile.ZipFile(file, metadata_encoding=encoding)
                )
            except UnicodeDecodeError as error:
                raise InputError(
                    f"The names in {location} are not {encoding}. Check `encoding`."
                ) from error
            if not encoding:
                example = next(name for name in self._zip.namelist() if not name.isascii())
                message = f"The names in {location} are not UTF-8, and were read as {example!r}."
                self.findings.append(NAME_ENCODING.create_finding(message))
        members = [member for member in self._zip.infolist() if not member.is_dir()]
        limits.check_uncompressed_size(sum(member.file_size for member in members), location)
        for member in members:
            if member.flag_bits & ZIP_ENCRYPTED_FLAG:
                raise InputError(
                    f"Archive {location} is encrypted. Recreate it without a password."
                )
            self._add_member(
                member.filename, None if stat.S_ISLNK(member.external_attr >> 16) else member
            )

    def _read_member(self, member: zipfile.ZipInfo) -> bytes:
        check_file_size(member.file_size)
        try:
            with self._zip.open(member) as stream:
                return stream.read(member.file_size + 1)  # bounded against zip bombs
        except NotImplementedError as error:
            raise InputError(f"{self.location}: {error}. Recreate it with Deflate.") from error
        except CORRUPTION_ERRORS as error:
            raise UnreadableImageError(f"corrupt archive member ({error})") from error


class SpooledFiles(Archive[tuple[int, int]]):
    """Files that lack random access, copied end to end into one temporary file."""

    def __init__(self, location: str, exit_stack: ExitStack) -> None:
        super().__init__(location, exit_stack)
        self._spool = exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def add_content(self, name: str, content: bytes) -> None:
        self._members[name] = (self._spool.tell(), len(content))
        self._spool.write(content)
        self._spool.flush()
        limits.check_uncompressed_size(self._spool.tell(), self.location)

    def _read_member(self, member: tuple[int, int]) -> bytes:
        offset, size = member
        check_file_size(size)
        return os.pread(self._spool.fileno(), size, offset)


class TarArchive(SpooledFiles):
    def __init__(self, file: Path, location: str, exit_stack: ExitStack) -> None:
        super().__init__(location, exit_stack)
        uncompressed_bytes = reported_mb = 0
        with (
            file.open("rb") as archive_stream,
            tarfile.open(fileobj=archive_stream) as tar,
            track_progress("Extracting megabytes", file.stat().st_size // 10**6) as advance,
        ):
            for member in tar:
                advance((read_mb := archive_stream.tell() // 10**6) - reported_mb)
                reported_mb = read_mb
                uncompressed_bytes += member.size
                limits.check_uncompressed_size(uncompressed_bytes, location)
                if member.isfile():
                    self._add_member(member.name, (self._spool.tell(), member.size))
                    if member.size <= limits.MAX_FILE_BYTES and (stream := tar.extractfile(member)):
                        shutil.copyfileobj(stream, self._spool)
                elif member.islnk():
                    self._add_member(
                        member.name, self._members.get(_normalize_member_name(member.linkname))
                    )
                elif member.issym():
                    self._add_member(member.name, None)
            # tarfile treats truncation between members as EOF; a real EOF has two zero blocks.
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("missing end-of-archive marker")
            while tar.fileobj.read(2**20):  # read to EOF to verify the checksum
                limits.check_uncompressed_size(tar.fileobj.tell(), location)
        self._spool.flush()


def _normalize_member_name(name: str) -> str:
    return posixpath.normpath(escape_invalid_utf8(name).replace("\\", "/"))
