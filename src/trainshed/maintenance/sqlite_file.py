"""Detection and replacement of a corrupt SQLite database."""

import sqlite3
from contextlib import closing
from pathlib import Path

from trainshed.common.environment import SQLITE_URL_PREFIX
from trainshed.database.connection import OUTAGE_TIMEOUT_SECONDS
from trainshed.database.tables import get_utc_now
from trainshed.maintenance.fault import Fault


def check_sqlite_file(database_url: str) -> Fault | None:
    """Return a fault if `database_url` names a corrupt SQLite file. Its repair renames the file."""
    file = Path(database_url.removeprefix(SQLITE_URL_PREFIX))
    if not (database_url.startswith(SQLITE_URL_PREFIX) and file.is_file() and _is_corrupt(file)):
        return None
    backup = file.with_name(f"{file.name}.damaged-{get_utc_now():%Y%m%d-%H%M%S}")
    return Fault(
        f"The database {file} is corrupt.",
        f"Renamed it to {backup.name}, and started an empty one.",
        lambda: file.rename(backup),
    )


def _is_corrupt(file: Path) -> bool:
    try:
        with closing(sqlite3.connect(file, timeout=OUTAGE_TIMEOUT_SECONDS)) as connection:
            return connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",)
    except sqlite3.DatabaseError as error:  # a file that is no database at all may be a user's
        return error.sqlite_errorcode == sqlite3.SQLITE_CORRUPT
