"""Restrict the locations that a run may read."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.common.database_locations import is_database_location
from trainshed.common.errors import InputError


def canonicalize_location(location: str) -> str:
    """Return the canonical form of `location`, with symlinks resolved."""
    if location.startswith("s3://"):
        return location.rstrip("/")
    if location.startswith("keras:") or is_database_location(location):
        return location
    return str(Path(location).expanduser().resolve())


def is_within_root(location: str, root: str) -> bool:
    """Return whether `location` is `root` or below it. Both must be canonical.

    A location that contains `..` is never within a root, because some S3 servers resolve it.
    A database URL must equal `root`, because a suffix can select another database or host.
    """
    if is_database_location(location) or is_database_location(root):
        return location == root
    return f"{location}/".startswith(f"{root.rstrip('/')}/") and ".." not in location.split("/")


def check_location_allowed(location: str, allowed_locations: Sequence[str] | None) -> None:
    """Raise `InputError` if `location` is outside `allowed_locations`.

    None allows any location. `keras:` data sets are public, and always allowed.
    """
    if allowed_locations is None or location.startswith("keras:"):
        return
    if not any(
        is_within_root(canonicalize_location(location), canonicalize_location(root))
        for root in allowed_locations
    ):
        raise InputError(
            f"{location} is outside the locations that may be read "
            f"({', '.join(allowed_locations) or 'there are none'}). "
            "Move the data there, or add its location to TRAINSHED_DATA_LOCATIONS."
        )
