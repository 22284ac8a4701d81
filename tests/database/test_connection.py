"""Test connections, roles and URLs on Postgres and SQLite."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import make_url, text

from trainshed.common.environment import Environment
from trainshed.common.errors import InputError, TrainshedError
from trainshed.database.connection import Database
from trainshed.database.reader_role import grant_views

BACKEND_PID_QUERY = text("SELECT pg_backend_pid()")


def test_isolation_level_and_encoding_override_server_defaults(postgres_url):
    with Database(postgres_url).transaction() as connection:
        name = connection.scalar(text("SELECT current_database()"))
        for setting in ("default_transaction_isolation = serializable", "client_encoding = latin1"):
            connection.exec_driver_sql(f"ALTER DATABASE {name} SET {setting}")
    query = text("SELECT current_setting('transaction_isolation'), '猫'")
    assert Database(postgres_url).fetch_first(query) == ("read committed", "猫")


def test_lost_connection_raises_and_is_replaced(postgres_url):
    database = Database(postgres_url)
    with pytest.raises(TrainshedError, match="failed: "), database.transaction() as connection:
        connection.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))
    assert database.fetch_first(text("SELECT 1")) == (1,)


def test_threads_and_forks_use_separate_connections(postgres_url):
    database = Database(postgres_url)
    with database.transaction() as connection, ThreadPoolExecutor(1) as pool:
        assert (
            pool.submit(database.fetch_first, BACKEND_PID_QUERY).result()
            != connection.execute(BACKEND_PID_QUERY).one()
        )
    parent_backends = {database.fetch_first(BACKEND_PID_QUERY) for _ in range(2)}
    if not (child_pid := os.fork()):
        try:
            os._exit(database.fetch_first(BACKEND_PID_QUERY) in parent_backends)
        finally:
            os._exit(2)
    assert os.waitpid(child_pid, 0)[1] == 0
    assert database.fetch_first(BACKEND_PID_QUERY) in parent_backends


def test_grant_views_quotes_role_name_and_limits_length(postgres_url):
    database, role = Database(postgres_url), '100% "é"'
    database.ensure_schema()
    grant_views(database, role)
    privilege_query = text("SELECT has_table_privilege(:role, 'champions', 'SELECT')")
    assert database.fetch_first(privilege_query.bindparams(role=role)) == (True,)
    with pytest.raises(InputError, match="63 bytes"):
        grant_views(database, "é" * 32)


def test_migrate_reports_missing_privilege(postgres_url):
    with Database(postgres_url).transaction() as connection:
        connection.execute(text("CREATE USER guest PASSWORD 'guest'"))
    url = make_url(postgres_url).set(username="guest", password="guest")
    with pytest.raises(TrainshedError, match="can't be set up: permission denied"):
        Database(url.render_as_string(hide_password=False)).migrate()


def test_sqlite_path_is_absolute_and_not_url_decoded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRAINSHED_DB", "sqlite:///my%20photos?/records.db")
    url = Environment.from_environ().database
    monkeypatch.chdir("/")
    Database(url).ensure_schema()
    assert (tmp_path / "my%20photos?/records.db").is_file()
