import json
import os
from contextlib import closing
from urllib.parse import urlsplit

import psycopg2
import pytest

from tests.modalities.tabular.factories import make_bird_rows
from trainshed.common.database_locations import detach_password, get_detached_password
from trainshed.common.errors import InputError
from trainshed.project.definition import create_one_off_project

ROWS = [row | {"ringed": row["mass"] > 2000} for row in make_bird_rows(40)]
QUERY = "SELECT * FROM birds WHERE coast LIKE '%st' -- every row\n;"


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())


def execute_sql(url, statement, parameters=None):
    with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.description and cursor.fetchall()


@pytest.fixture
def url(postgres_url):
    url = postgres_url.replace("+psycopg2", "")
    columns = "length float8, mass int, wing numeric, coast text, kind text, ringed bool"
    execute_sql(
        url,
        f"CREATE TABLE birds AS SELECT * FROM json_to_recordset(%s) AS rows({columns})",
        [json.dumps(ROWS)],
    )
    return url


def test_query_gives_same_snapshot_as_csv_and_follows_changes(create_snapshot, url):
    snapshot = create_snapshot(data=url, query=QUERY)
    assert snapshot.id == create_snapshot(ROWS, "file").id
    execute_sql(url, "DELETE FROM birds WHERE length = %s", [ROWS[0]["length"]])
    assert create_snapshot(data=url, query=QUERY).summary.changes.removed == 1


def test_airflow_connection_is_read_from_its_variable(create_snapshot, url):
    with pytest.raises(InputError, match="set the variable AIRFLOW_CONN_BIRDS"):
        create_snapshot(data="airflow://birds", query=QUERY)
    parts = urlsplit(url)
    fields = {"host": parts.hostname, "port": parts.port, "schema": parts.path[1:]}
    fields |= {"login": parts.username, "password": parts.password}
    for index, definition in enumerate([url, json.dumps(fields)]):
        os.environ["AIRFLOW_CONN_BIRDS"] = definition
        snapshot = create_snapshot(data="airflow://birds", query=QUERY, project=f"p{index}")
        assert (snapshot.source, sum(snapshot.summary.counts.values())) == ("airflow://birds", 40)


def test_query_cannot_write(create_snapshot, url):
    execute_sql(
        url,
        "CREATE FUNCTION erase() RETURNS int LANGUAGE sql AS 'DELETE FROM birds RETURNING mass'",
    )
    for query, message in [
        ("SELECT erase()", "read-only transaction"),
        ("DELETE FROM birds RETURNING *", "syntax error"),
        ("SELECT 1) q; COMMIT; DELETE FROM birds; SELECT * FROM (SELECT 1", "one statement"),
        (None, "`query`"),
    ]:
        with pytest.raises(InputError, match=message):
            create_snapshot(data=url, query=query)
    assert execute_sql(url, "SELECT count(*) FROM birds") == [(40,)]


def test_database_outside_allowed_locations_is_rejected(create_snapshot, url, tmp_path):
    with pytest.raises(InputError, match="outside the locations"):
        create_snapshot(data=url, query=QUERY, allowed_locations=[str(tmp_path)])


@pytest.mark.parametrize(
    ("location", "expected", "password"),
    [
        ("postgresql://ann:s%40crt@db:5432/shop", "postgresql://ann@db:5432/shop", "s@crt"),
        ("postgres://ann:s@c/r:t@db/shop", "postgresql://ann@db/shop", "s@c/r:t"),
        ("postgresql+psycopg2://db/shop?password=a@b&user=c", "postgresql://db/shop?user=c", "a@b"),
        ("postgresql://ann@db:5432/shop", "postgresql://ann@db:5432/shop", None),
    ],
)
def test_password_is_removed_from_the_project(location, expected, password):
    assert create_one_off_project("p", location).data == detach_password(location) == expected
    assert get_detached_password(expected) == password
