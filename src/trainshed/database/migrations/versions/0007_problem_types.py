"""Allow versions without an accuracy, and give the views the score in the run's own metric."""

from importlib import import_module

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

EARLIER = import_module("trainshed.database.migrations.versions.0003_scores_by_metric").VIEWS


def select_score(alias: str) -> str:
    """Return the value of the run `r`'s metric for the `scores` row named `alias`."""
    return (
        f"(SELECT x.value FROM metric_scores x WHERE x.model = {alias}.model"
        f" AND x.target = {alias}.target AND x.split = {alias}.split AND x.metric = r.metric)"
    )


def append_columns(view: str, columns: str) -> str:
    return EARLIER[view].replace("FROM runs r", f", {columns} FROM runs r")


WINNER_SCORE = """
    FROM runs r
    JOIN candidates c ON c.run = r.id AND c.name = r.winner
    JOIN scores s ON s.model = c.model AND s.position = 0 AND s.split = 'test'
    WHERE r.project = v.project AND r.version = v.number ORDER BY r.started_at LIMIT 1
"""
VIEWS = {
    "champions": f"""
        SELECT project, number AS version, candidate, test_accuracy, reason,
            created_at AS trained_at, changed_at AS champion_since,
            (SELECT r.metric {WINNER_SCORE}) AS metric,
            (SELECT {select_score("s")} {WINNER_SCORE}) AS test_score
        FROM versions v WHERE status = 'champion'
    """,
    "leaderboard": append_columns(
        "leaderboard", f"{select_score('v')} AS validation_score, {select_score('t')} AS test_score"
    ),
    "metric_history": append_columns("metric_history", f"{select_score('s')} AS score"),
    "target_metrics": append_columns("target_metrics", f"r.metric, {select_score('s')} AS score"),
}


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.alter_column("versions", "test_accuracy", nullable=True)
        for name, query in VIEWS.items():  # replacing keeps grants and dependent views
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
        return
    for name in VIEWS:
        op.execute(f"DROP VIEW {name}")
    # SQLite cannot alter a column, and rebuilding the table would break the views on it.
    op.execute("ALTER TABLE versions RENAME COLUMN test_accuracy TO required_accuracy")
    op.add_column("versions", sa.Column("test_accuracy", sa.Double()))
    op.execute("UPDATE versions SET test_accuracy = required_accuracy")
    op.drop_column("versions", "required_accuracy")
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
