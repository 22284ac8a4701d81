import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, inspect, select

from tests.support.servers import Postgres, find_free_port
from trainshed.common.errors import InputError, TrainshedError
from trainshed.database.connection import SCHEMA_REVISION, VERSION_TABLE, Database
from trainshed.database.tables import metadata, projects


def test_migrations_match_table_definitions(database_url):
    records = Database(database_url)
    records.ensure_schema()
    assert records.get_schema_revision() == SCHEMA_REVISION
    with records.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


def test_tables_are_created_in_separate_schema(postgres_url):
    Database(postgres_url).ensure_schema()
    inspector = inspect(create_engine(postgres_url))
    assert inspector.get_table_names("public") == []
    assert "runs" in inspector.get_table_names("trainshed")


def test_concurrent_schema_creation_succeeds(database_url):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: Database(database_url).ensure_schema(), range(3)))
    assert Database(database_url).get_schema_revision() == SCHEMA_REVISION


def test_newer_schema_revision_is_rejected(database_url):
    records = Database(database_url)
    records.ensure_schema()
    with records.transaction() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(InputError, match=r"schema 9999.*Upgrade Trainshed"):
        records.ensure_schema()


@pytest.mark.parametrize(
    "address", ["postgresql://me:hunter2@127.0.0.1:{}/x", "mysql://me:hunter2@127.0.0.1:{}/x"]
)
def test_connection_error_hides_password(address):
    with pytest.raises(TrainshedError) as raised:
        Database(address.format(find_free_port())).ensure_schema()
    assert "hunter2" not in str(raised.value)


@pytest.mark.server
def test_connection_retries_during_postgres_restart():
    with Postgres() as server:
        records = Database(server.create_database())
        records.ensure_schema()
        server.stop()
        restart = threading.Timer(0.5, server.start)
        restart.start()
        assert records.fetch_rows(select(projects)) == []
        restart.join()
