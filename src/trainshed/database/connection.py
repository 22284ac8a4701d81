"""Database connections, transactions and schema versioning."""

import os
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tenacity
from sqlalchemy import URL, Connection, Executable, Row, create_engine, event, inspect, make_url
from sqlalchemy.exc import ArgumentError, DatabaseError, OperationalError

from trainshed.common.environment import SQLITE_URL_PREFIX
from trainshed.common.errors import InputError, TrainshedError

SCHEMA_REVISION = "0008"
SCHEMA = "trainshed"
VERSION_TABLE = "trainshed_version"
OUTAGE_TIMEOUT_SECONDS = 120
# libpq defaults; the URL's query overrides them. Without them libpq takes 15 minutes or more to
# detect a connection that a firewall or failover dropped silently.
POSTGRES_OPTIONS = {
    "connect_timeout": "10",
    "keepalives_idle": "60",
    "tcp_user_timeout": "60000",
    "client_encoding": "utf8",
}


class _ThreadState(threading.local):
    """The connection of the current thread's open transaction."""

    connection: Connection | None = None


class Database:
    def __init__(self, database_url: str) -> None:
        url = _parse_database_url(database_url)
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self._display_url = url.set(query={}).render_as_string(hide_password=True)
        self._has_connected, self._process_id, self._thread_state = (
            False,
            os.getpid(),
            _ThreadState(),
        )
        if self._is_sqlite:
            Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
            self._engine = create_engine(url, connect_args={"timeout": OUTAGE_TIMEOUT_SECONDS})
            event.listen(self._engine, "connect", _configure_sqlite)
            weakref.finalize(self, self._engine.dispose)  # else sqlite3 emits a ResourceWarning
        else:
            self._engine = create_engine(
                url.update_query_dict(POSTGRES_OPTIONS | dict(url.query)),
                pool_pre_ping=True,
                # Override the server default: reads after a lock wait must see new commits.
                isolation_level="READ COMMITTED",
            )

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[Connection]:
        """Open a transaction. A nested read-only transaction reuses the outer connection.

        Behind a connection pooler, clients blocked on the outer transaction's locks may hold all
        other connections, so opening a second one could deadlock.
        """
        outer = self._thread_state.connection
        if outer and not writes:
            yield outer
            return
        try:
            with self._connect() as connection, connection.begin():
                if not self._is_sqlite:
                    # Set per transaction, so that it also works behind a connection pooler.
                    connection.exec_driver_sql(f"SET LOCAL search_path TO {SCHEMA}")
                elif writes:
                    # SQLite has no row locks; its database write lock replaces `FOR UPDATE`.
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                self._thread_state.connection = connection
                yield connection
        except OperationalError as error:  # lost connection, full disk or lock timeout
            raise TrainshedError(
                f"The database at {self._display_url} failed: {error.orig}"
            ) from None
        except DatabaseError as error:
            if getattr(error.orig, "sqlite_errorname", None) != "SQLITE_CORRUPT":
                raise
            raise TrainshedError(
                f"The database at {self._display_url} is corrupt: {error.orig}. Restore it from a "
                "backup, or run `trainshed recover` to rebuild it from the store."
            ) from None
        finally:
            self._thread_state.connection = outer

    def close(self) -> None:
        """Close the pooled connections."""
        self._engine.dispose()

    def fetch_rows(self, query: Executable) -> list[Row[Any]]:
        with self.transaction(writes=False) as connection:
            return list(connection.execute(query))

    def fetch_first(self, query: Executable) -> Row[Any] | None:
        return next(iter(self.fetch_rows(query)), None)

    def ensure_schema(self, *, create_if_empty: bool = True) -> None:
        """Create the schema in an empty database, and reject an unsupported schema revision.

        A Postgres schema is shared with other processes, so only `migrate` upgrades it. Where
        installation runs `migrate`, an empty database indicates a wrong URL: pass
        `create_if_empty=False`.
        """
        revision = self.get_schema_revision()
        if revision is None and not (create_if_empty or self._is_sqlite):
            raise InputError(
                f"The database at {self._display_url} has no Trainshed tables. "
                "Correct TRAINSHED_DB, or run `trainshed migrate`."
            )
        if revision is None or (self._is_sqlite and revision < SCHEMA_REVISION):
            self.migrate()
        elif revision != SCHEMA_REVISION:
            remedy = (
                "Run `trainshed migrate`" if revision < SCHEMA_REVISION else "Upgrade Trainshed"
            )
            raise InputError(
                f"The database has schema {revision}, but this release requires {SCHEMA_REVISION}. "
                f"{remedy}."
            )

    def get_schema_revision(self) -> str | None:
        with self._translate_errors("can't be read"), self.transaction(writes=False) as connection:
            if not inspect(connection).has_table(VERSION_TABLE):
                return None
            return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()

    def migrate(self) -> None:
        from alembic import command, config  # slow import, rarely needed

        alembic_config = config.Config()
        alembic_config.set_main_option("script_location", "trainshed.database:migrations")
        with self._translate_errors("can't be set up"), self.transaction() as connection:
            if not self._is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock(hashtext('{SCHEMA}'))")
                # `IF NOT EXISTS` requires the CREATE privilege even if the schema exists.
                if not inspect(connection).has_schema(SCHEMA):
                    connection.exec_driver_sql(f"CREATE SCHEMA {SCHEMA}")
            alembic_config.attributes["connection"] = connection
            command.upgrade(alembic_config, "head")

    @contextmanager
    def _translate_errors(self, failure: str) -> Iterator[None]:
        """Convert errors of the first access, such as an invalid file or a missing privilege."""
        try:
            yield
        except DatabaseError as error:
            raise TrainshedError(
                f"The database at {self._display_url} {failure}: {error.orig}"
            ) from None

    def _connect(self) -> Connection:
        """Connect, retrying only if an earlier connection succeeded; else the URL may be wrong."""
        if self._process_id != os.getpid():  # after a fork, pooled connections belong to the parent
            self._process_id = os.getpid()
            self._engine.dispose(close=False)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(OperationalError),
            stop=tenacity.stop_after_delay(OUTAGE_TIMEOUT_SECONDS if self._has_connected else 0),
            wait=tenacity.wait_fixed(2),
            reraise=True,
        )
        try:
            connection = retrying(self._engine.connect)
        except OperationalError as error:
            raise TrainshedError(
                f"Cannot connect to the database at {self._display_url}: {error.orig}"
            ) from None
        self._has_connected = True
        return connection


def _parse_database_url(database_url: str) -> URL:
    if database_url.startswith(SQLITE_URL_PREFIX) and (
        file := database_url.removeprefix(SQLITE_URL_PREFIX)
    ):
        return URL.create("sqlite", database=file)  # URL parsing would interpret ? and %
    # SQLAlchemy ends the password at its first `@`, and errors would quote the rest as the host.
    if re.search(r"://[^:/]*:[^@]*@(?:(?!\?\w+=).)*@", database_url):
        raise InputError("The password in TRAINSHED_DB contains `@`. Write it as %40.")
    try:
        url = make_url(database_url)
    except (ArgumentError, ValueError):
        url = None
    if url and url.drivername in ("postgres", "postgresql", "postgresql+psycopg2"):
        return url.set(drivername="postgresql+psycopg2")
    # The message omits the URL, which may contain a password.
    raise InputError(
        "TRAINSHED_DB must be postgresql+psycopg2://user:password@host/database or sqlite:///file."
    )


def _configure_sqlite(connection: Any, _record: Any) -> None:
    connection.isolation_level = None  # `transaction` issues BEGIN explicitly
    connection.execute("PRAGMA foreign_keys = ON")
