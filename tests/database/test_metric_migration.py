"""Migration 0003 moves scores into rows without changing what the views return."""

import pytest
from alembic import command
from sqlalchemy import MetaData, text

from trainshed.database.connection import Database
from trainshed.database.tables import get_utc_now

SCORES = {
    "accuracy": 0.9,
    "balanced_accuracy": 0.8,
    "macro_f1": 0.7,
    "log_loss": 0.3,
    "roc_auc": None,
}


def insert_row(connection, table, **values):
    """Insert `values`, filling the other required columns with placeholders."""
    placeholders = {str: "x", int: 0, float: 0.0, bool: False, type(get_utc_now()): get_utc_now()}
    required = {
        column.name: placeholders.get(column.type.python_type, {})
        for column in table.c
        if not column.nullable
    }
    connection.execute(table.insert().values(required | values))


def read_views(database):
    queries = [
        "leaderboard",
        "metric_history ORDER BY split",
        "target_metrics ORDER BY target, split",
    ]
    return [
        [list(row._asdict().items()) for row in database.fetch_rows(text(f"SELECT * FROM {query}"))]
        for query in queries
    ]


@pytest.fixture
def old_database(database_url, monkeypatch):
    database, upgrade, schema = Database(database_url), command.upgrade, MetaData()
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", lambda config, _: upgrade(config, "0002"))
        database.migrate()
    with database.transaction() as connection:
        schema.reflect(connection)
        insert_row(connection, schema.tables["projects"])
        insert_row(connection, schema.tables["runs"], winner="x")
        insert_row(connection, schema.tables["models"])
        insert_row(connection, schema.tables["candidates"], model="x")
        table = schema.tables["scores"]
        insert_row(connection, table, split="test", **SCORES)
        insert_row(connection, table, split="validation", **dict.fromkeys(SCORES, 0.5))
        insert_row(
            connection, table, split="test", target="y", position=1, **dict.fromkeys(SCORES, 0.25)
        )
    return database


def test_migration_preserves_views_and_adds_rows_by_metric(old_database):
    expected = read_views(old_database)
    assert [len(rows) for rows in expected] == [1, 2, 3]

    old_database.migrate()

    for rows, old_rows in zip(read_views(old_database), expected, strict=True):
        assert [row[: len(old_rows[0])] for row in rows] == old_rows  # later columns are appended
    query = "SELECT metric, value FROM metric_values WHERE split = 'test' AND target_index = 0"
    assert dict(old_database.fetch_rows(text(query))) == SCORES
