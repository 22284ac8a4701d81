"""A read-only Postgres role for dashboards."""

from sqlalchemy import inspect, text
from sqlalchemy.exc import ProgrammingError

from trainshed.common.errors import InputError
from trainshed.database.connection import SCHEMA, Database

MAX_ROLE_BYTES = 63  # Postgres truncates longer names, which could match another role


def grant_views(database: Database, role: str) -> None:
    """Grant `role` SELECT on the views, creating it with NOLOGIN if it does not exist."""
    if not (role.isprintable() and 0 < len(role.encode()) <= MAX_ROLE_BYTES):
        raise InputError(
            f"The role name must be 1 to {MAX_ROLE_BYTES} bytes of text, not {role!r}."
        )
    with database.transaction() as connection:
        if connection.dialect.name != "postgresql":
            raise InputError("Only Postgres has roles, and TRAINSHED_DB names an SQLite file.")
        quote = connection.dialect.identifier_preparer.quote_identifier
        quoted_role = quote(role)
        views = ", ".join(map(quote, inspect(connection).get_view_names(SCHEMA)))
        role_query = text("SELECT 1 FROM pg_roles WHERE rolname = :role").bindparams(role=role)
        try:
            if not connection.scalar(role_query):
                connection.exec_driver_sql(f"CREATE ROLE {quoted_role} NOLOGIN")
            connection.exec_driver_sql(f"GRANT USAGE ON SCHEMA {SCHEMA} TO {quoted_role}")
            connection.exec_driver_sql(f"GRANT SELECT ON {views} TO {quoted_role}")
        except ProgrammingError as error:
            raise InputError(
                f"Postgres refused: {str(error.orig).splitlines()[0]}. Have an administrator "
                f"create the role {quoted_role}, then run this again."
            ) from None
