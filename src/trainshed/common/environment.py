"""Installation settings, read from the `TRAINSHED_*` environment variables."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from trainshed.common.database_locations import detach_password
from trainshed.common.errors import InputError
from trainshed.common.redaction import redact_url

RUNNERS = ("local", "kubernetes")
SQLITE_URL_PREFIX = "sqlite:///"


def resolve_location(location: str, base_directory: Path = Path()) -> str:
    """Make a path absolute, so that all processes resolve it alike; return a URL unchanged.

    A URL with credentials is rejected, because locations are recorded and displayed.
    """
    location = detach_password(location)
    if (redacted := redact_url(location)) != location:
        raise InputError(
            f"{redacted} contains credentials, which would be recorded. Remove them from the URL "
            "and set them in the environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if "://" in location or location.startswith("keras:"):
        return location
    # pathlib would resolve symlinks, and raise for a `~name` with no matching user.
    return os.path.abspath(base_directory / os.path.expanduser(location))  # noqa: PTH100, PTH111


@dataclass(frozen=True)
class Environment:
    home: Path
    store: str
    database: str = field(repr=False)
    runner: str
    data_locations: tuple[str, ...]
    """The only locations that a trigger form may reference."""
    projects: Path | None

    def __post_init__(self) -> None:
        if self.runner not in RUNNERS:
            raise InputError(
                f"TRAINSHED_RUNNER is {self.runner!r}; expected {' or '.join(RUNNERS)}."
            )
        if "://" in self.store and not self.store.startswith("s3://"):
            raise InputError("TRAINSHED_STORE must be a directory or s3://bucket/prefix.")

    @classmethod
    def from_environ(cls) -> Self:
        home = Path(resolve_location(os.getenv("TRAINSHED_HOME") or ".trainshed"))
        locations = os.getenv("TRAINSHED_DATA_LOCATIONS", "").split(",")
        projects = os.getenv("TRAINSHED_PROJECTS")
        database = os.getenv("TRAINSHED_DB") or f"{SQLITE_URL_PREFIX}{home / 'records.db'}"
        if database.startswith(SQLITE_URL_PREFIX):
            database = SQLITE_URL_PREFIX + resolve_location(
                database.removeprefix(SQLITE_URL_PREFIX)
            )
        return cls(
            home=home,
            store=resolve_location(os.getenv("TRAINSHED_STORE") or str(home / "store")),
            database=database,
            runner=os.getenv("TRAINSHED_RUNNER") or "local",
            data_locations=tuple(
                resolve_location(item.strip()) for item in locations if item.strip()
            ),
            projects=Path(resolve_location(projects)) if projects else None,
        )

    def to_variables(self) -> dict[str, str]:
        """Return these settings as variables for a process with another working directory."""
        return {
            "TRAINSHED_HOME": str(self.home),
            "TRAINSHED_STORE": self.store,
            "TRAINSHED_DB": self.database,
            "TRAINSHED_RUNNER": self.runner,
            "TRAINSHED_DATA_LOCATIONS": ",".join(self.data_locations),
            "TRAINSHED_PROJECTS": str(self.projects or ""),
        }
