"""Locations of a SQL source. A location is recorded and displayed, so it never has a password."""

import hashlib
import os
import re
from urllib.parse import unquote

AIRFLOW_PREFIX = "airflow://"
_SCHEME_PATTERN = re.compile(r"postgres(ql)?(\+\w+)?://")
_PASSWORD_PATTERNS = (
    re.compile(r"(?<=[?&])password=(?P<password>[^&]*)&?"),
    re.compile(r"^(?P<user>\w+://[^:/]*):(?!\d+/)(?P<password>.*)(?=@)", re.DOTALL),
)


def is_database_location(location: str) -> bool:
    return location.startswith(AIRFLOW_PREFIX) or bool(_SCHEME_PATTERN.match(location))


def detach_password(location: str) -> str:
    """Return a Postgres URL without its password, which moves to this process's environment.

    Local jobs inherit it from there. Any other location is returned unchanged.
    """
    if not _SCHEME_PATTERN.match(location):
        return location
    url, password = _SCHEME_PATTERN.sub("postgresql://", location, count=1), None
    for pattern in _PASSWORD_PATTERNS:
        if match := pattern.search(url):
            password = password or unquote(match["password"])
            url = url[: match.start()] + match.groupdict().get("user", "") + url[match.end() :]
    url = url.rstrip("?&")
    if password:
        os.environ[_get_password_variable(url)] = password
    return url


def get_detached_password(url: str) -> str | None:
    return os.getenv(_get_password_variable(url))


def get_connection_variable(location: str) -> str:
    """Return the variable in which Airflow defines the connection `airflow://ID`."""
    return f"AIRFLOW_CONN_{location.removeprefix(AIRFLOW_PREFIX).upper()}"


def _get_password_variable(url: str) -> str:
    return f"TRAINSHED_SQL_PASSWORD_{hashlib.sha256(url.encode()).hexdigest()[:16].upper()}"
