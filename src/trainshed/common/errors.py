"""User-facing errors, reported without a traceback."""

from trainshed.common.redaction import redact_secrets


class TrainshedError(Exception):
    """A failure that may succeed on retry."""

    exit_status = 1

    def __str__(self) -> str:
        return redact_secrets(super().__str__())


class InputError(TrainshedError):
    """Invalid user input; a retry would fail in the same way."""

    exit_status = 2


class ReadOnlyStoreError(TrainshedError, OSError):
    """The store's file system or permissions reject writes."""

    def __init__(self, message: str, strerror: str | None = None) -> None:
        super().__init__(message)
        self.strerror = strerror


class DamagedFileError(TrainshedError):
    """A stored file is missing, or its content is not what was written."""


class MissingFileError(DamagedFileError, FileNotFoundError):
    """A stored file that a record or another file references does not exist."""
