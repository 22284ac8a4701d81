"""Alembic's entry point. `Records.migrate` passes a connection that is in a transaction."""

from alembic import context

from trainshed.database.connection import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
