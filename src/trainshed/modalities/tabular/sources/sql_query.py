"""The rows of a query on Postgres, copied to a temporary CSV file in a read-only transaction."""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from trainshed.common import database_locations
from trainshed.common.errors import InputError, TrainshedError
from trainshed.common.redaction import MASK
from trainshed.config.reading import ReadingSettings
from trainshed.datasets import limits
from trainshed.datasets.io.files import LocalDirectory
from trainshed.datasets.io.locations import check_location_allowed
from trainshed.modalities.source import Source, SourceLocation, compute_source_digest
from trainshed.modalities.tabular.parsing.files import TableFile
from trainshed.modalities.tabular.sources.table_files import TableSource, check_table_settings
from trainshed.storage.directory import build_entry

RESULT_FILE_NAME = "query.csv"
RESULT_FORMAT = ReadingSettings(delimiter=",", header_line=1, quoted=True, decimal=".")
CONNECT_TIMEOUT_SECONDS = 30
BOOLEAN_TYPE_ID = 16


class _ResultDirectory(LocalDirectory):
    """A temporary directory that is deleted with the last `TableFile` that refers to it."""

    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="trainshed-")
        super().__init__(self._temporary.name, None)


class _BoundedWriter:
    def __init__(self, stream: IO[bytes], location: str) -> None:
        self._stream, self._location = stream, location

    def write(self, content: bytes) -> None:
        self._stream.write(content)
        limits.check_table_bytes(self._stream.tell(), self._location)


def resolve_sql_query(location: SourceLocation) -> TableSource | None:
    """Run the query: only its result tells whether the rows have changed."""
    settings = location.settings
    if not (location.is_single and database_locations.is_database_location(settings.source)):
        if settings.query:
            raise InputError("`query` needs `data` to be one postgresql:// or airflow:// URL.")
        return None
    check_table_settings(settings)
    file = fetch_query_result(settings.source, settings.query, location.allowed_locations)
    with file.get_local_path().open("rb") as stream:
        content_hash = hashlib.file_digest(stream, "sha256").hexdigest()
    return TableSource([file], [], compute_source_digest([content_hash], settings))


SQL_QUERY = Source(
    name="sql_query",
    modality="tabular",
    description="a postgresql:// or airflow:// URL with a `query`",
    order=1,
    resolve=resolve_sql_query,
)


def fetch_query_result(
    location: str, query: str | None, allowed_locations: Sequence[str] | None
) -> TableFile:
    import psycopg2

    location = database_locations.detach_password(location)
    check_location_allowed(location, allowed_locations)
    if not (query := (query or "").strip().rstrip(";")):
        raise InputError(f"{location} is a database, so `query` (or --query) must select the rows.")
    if ";" in query:  # a second statement could end the read-only transaction
        raise InputError("`query` must be one statement without `;`. In text, write chr(59).")
    parameters, directory = _get_connection_parameters(location), _ResultDirectory()
    path = Path(directory.location, RESULT_FILE_NAME)
    try:
        with closing(psycopg2.connect(**parameters)) as connection, path.open("wb") as stream:
            connection.set_session(readonly=True)
            connection.set_client_encoding("UTF8")
            _copy_rows(connection.cursor(), query, _BoundedWriter(stream, location))
    except psycopg2.Error as error:
        message = str(error).strip().partition("\n")[0]
        if password := parameters.get("password"):
            message = message.replace(password, MASK)
        if isinstance(error, psycopg2.OperationalError) and "password" not in message:
            raise TrainshedError(f"{location} could not be queried: {message}") from None
        raise InputError(f"{location}: {message}. Check `query` and the credentials.") from None
    return TableFile("query", directory, build_entry(path.name, path.stat()), RESULT_FORMAT)


def _copy_rows(cursor: Any, query: str, output: _BoundedWriter) -> None:
    from psycopg2 import sql

    cursor.execute("SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = 'UTC'")
    subquery = sql.SQL(f"(\n{query}\n) AS query")
    cursor.execute(sql.SQL("SELECT * FROM {} LIMIT 0").format(subquery))
    # COPY would write booleans as t and f, which files of the same data do not.
    columns = [
        sql.SQL("{0}::text AS {0}" if column.type_code == BOOLEAN_TYPE_ID else "{0}").format(
            sql.Identifier(column.name)
        )
        for column in cursor.description
    ]
    statement = sql.SQL("COPY (SELECT {} FROM {}) TO STDOUT (FORMAT csv, HEADER)")
    cursor.copy_expert(statement.format(sql.SQL(", ").join(columns), subquery), output)


def _get_connection_parameters(location: str) -> dict[str, Any]:
    """Return libpq's parameters. It takes any that are missing from `PG*` and `~/.pgpass`."""
    from psycopg2 import ProgrammingError
    from psycopg2.extensions import parse_dsn

    definition, variable = location, database_locations.get_connection_variable(location)
    if location.startswith(database_locations.AIRFLOW_PREFIX) and not (
        definition := os.getenv(variable, "")
    ):
        raise InputError(
            f"The connection {location} is not defined. Add it to Airflow; for `trainshed run` and "
            f"for pods, set the variable {variable}."
        )
    try:
        if definition.lstrip().startswith("{"):
            parameters = _convert_airflow_fields(json.loads(definition))
        else:
            url = database_locations.detach_password(definition)
            parameters = parse_dsn(url) | {
                "password": database_locations.get_detached_password(url)
            }
    except (ProgrammingError, ValueError):  # the message would quote the definition
        raise InputError(f"{location} is not a valid Postgres connection URL.") from None
    return {"connect_timeout": CONNECT_TIMEOUT_SECONDS} | parameters


def _convert_airflow_fields(fields: dict[str, Any]) -> dict[str, Any]:
    extra = fields.get("extra") or {}
    extra = json.loads(extra) if isinstance(extra, str) else extra
    return {key: value for key, value in extra.items() if key.startswith("ssl")} | {
        "user": fields.get("login"),
        "dbname": fields.get("schema"),
        **{key: fields.get(key) for key in ("host", "port", "password")},
    }
