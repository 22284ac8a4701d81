"""The interface of a data source, and what its implementations share."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from trainshed.common.errors import InputError
from trainshed.common.progress import log_progress
from trainshed.config.data import DataSettings
from trainshed.datasets import limits
from trainshed.datasets.io.files import Directory, resolve_location
from trainshed.datasets.snapshots.summary import PROGRESS_LOG_THRESHOLD, Note
from trainshed.storage import Store, StoreEntry

FINDINGS_VERSION = 3
"""Increment when the findings of a snapshot change, so that unchanged data is checked again."""
STAMP_VERSION = 1
"""Increment to read every file again, for instance after a change to a decoder."""


@dataclass(eq=False)
class SourceLocation:
    """The project's `data`. Sources share this object, so a directory is listed only once."""

    store: Store
    settings: DataSettings
    allowed_locations: Sequence[str] | None
    previous_digest: str | None = None
    previous_modality: str | None = None
    requires_labels: bool = True
    """False for prediction."""
    notes: list[Note] = field(default_factory=list)
    """What a source noticed about a location that it left to a later one."""
    source_name: str = ""
    """The `Source` that recognised the location, once it is resolved."""

    @property
    def is_single(self) -> bool:
        return len(self.settings.locations) == 1

    @property
    def directory(self) -> Directory:
        """The directory that `data` names, or the one that contains `file`."""
        return self._resolved[0]

    @property
    def file(self) -> StoreEntry | None:
        return self._resolved[1] if self.is_single else None

    @property
    def file_location(self) -> str:
        assert self.file
        return f"{self.directory.location.rstrip('/')}/{self.file.key}"

    def match_file(self, *suffixes: str) -> StoreEntry | None:
        return self.file if self.file and self.file.key.lower().endswith(suffixes) else None

    @cached_property
    def entries(self) -> list[StoreEntry]:
        """The files below `directory`."""
        entries, location = [], self.directory.location
        for count, entry in enumerate(self.directory.list_entries(), 1):
            limits.check_file_count(count, location)
            entries.append(entry)
            if count % PROGRESS_LOG_THRESHOLD == 0:
                log_progress(f"Listing {location}: {count:,} files so far")
        if not entries:
            raise InputError(f"There are no files at {location}. Check `data`.")
        return entries

    @cached_property
    def _resolved(self) -> tuple[Directory, StoreEntry | None]:
        return resolve_location(self.settings.locations[0], self.allowed_locations)


class ResolvedSource(Protocol):
    """What a modality builds a snapshot from."""

    @property
    def digest(self) -> str:
        """Changes whenever the source's files or the settings for reading them may have changed."""


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str
    modality: str
    description: str
    """Completes "Provide ..." in the error for an unsupported `data`."""
    order: int
    """Sources are tried in ascending order, and the first that recognises the location is used."""
    resolve: Callable[[SourceLocation], ResolvedSource | None]
    """Return None for another kind of location. It defers downloads and slow imports."""


def reject_settings(
    settings: DataSettings, keys: Sequence[str], applies_to: str, source_description: str
) -> None:
    for key in keys:
        if getattr(settings, key) not in (None, ()):
            raise InputError(
                f"`{key}` applies only to {applies_to}, and {settings.source} is "
                f"{source_description}. Remove it."
            )


def compute_version_stamp(directory: Directory, entry: StoreEntry, role: str = "") -> int:
    text = f"{STAMP_VERSION}\0{role}\0{directory.location}\0{entry}"
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")


def compute_source_digest(stamps: Sequence[object], settings: DataSettings) -> str:
    settings_json = settings.model_dump_json(
        include=set(DataSettings.model_fields), exclude={"targets": {"__all__": {"weight"}}}
    )
    return hashlib.sha256(f"{FINDINGS_VERSION}{stamps}{settings_json}".encode()).hexdigest()
