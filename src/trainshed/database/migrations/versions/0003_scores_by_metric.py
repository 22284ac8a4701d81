"""Store one row per metric, so that adding a metric needs no migration."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

METRIC_COLUMNS = ("accuracy", "balanced_accuracy", "macro_f1", "log_loss", "roc_auc")


def select_metrics(alias: str, *metrics: str, prefix: str = "") -> str:
    """Return one select-list item per metric, for the `scores` row named `alias`."""
    return ", ".join(
        f"(SELECT x.value FROM metric_scores x WHERE x.model = {alias}.model"
        f" AND x.target = {alias}.target AND x.split = {alias}.split AND x.metric = '{metric}')"
        f" AS {prefix}{metric}"
        for metric in metrics
    )


VIEWS = {
    "leaderboard": f"""
        SELECT r.project, r.id AS run, r.started_at, r.metric, c.name AS candidate, c.recipe,
            c.backbone, COALESCE(c.name = r.winner, FALSE) AS winner,
            CASE WHEN m.id IS NOT NULL THEN 'done' ELSE COALESCE(s.status, 'waiting') END AS status,
            COALESCE(m.run <> r.id, FALSE) AS reused, m.parameters, m.seconds,
            {select_metrics("v", "accuracy", "log_loss", prefix="validation_")},
            {select_metrics("t", *METRIC_COLUMNS, prefix="test_")},
            {select_metrics("v", "balanced_accuracy", "macro_f1", "roc_auc", prefix="validation_")}
        FROM runs r
        JOIN candidates c ON c.run = r.id
        LEFT JOIN steps s ON s.run = r.id AND s.step = 'train' AND s.part = c.name
        LEFT JOIN models m ON m.id = c.model
        LEFT JOIN scores v ON v.model = m.id AND v.split = 'validation' AND v.position = 0
        LEFT JOIN scores t ON t.model = m.id AND t.split = 'test' AND t.position = 0
    """,
    "metric_history": f"""
        SELECT r.project, r.id AS run, r.started_at, r.version, r.decision, r.reason, r.metric,
            r.winner AS candidate, s.target, s.split, s.examples,
            {select_metrics("s", *METRIC_COLUMNS)}
        FROM runs r
        JOIN candidates c ON c.run = r.id AND c.name = r.winner
        JOIN scores s ON s.model = c.model AND s.position = 0
        WHERE r.same_as IS NULL
    """,
    "target_metrics": f"""
        SELECT r.project, r.id AS run, r.started_at, c.name AS candidate,
            COALESCE(c.name = r.winner, FALSE) AS winner, s.target, s.split, s.examples,
            {select_metrics("s", *METRIC_COLUMNS)}
        FROM runs r
        JOIN candidates c ON c.run = r.id
        JOIN scores s ON s.model = c.model
    """,
    "metric_values": """
        SELECT r.project, r.id AS run, r.started_at, c.name AS candidate,
            COALESCE(c.name = r.winner, FALSE) AS winner, s.target, s.position AS target_index,
            s.split, s.examples, x.metric, x.value
        FROM runs r
        JOIN candidates c ON c.run = r.id
        JOIN scores s ON s.model = c.model
        JOIN metric_scores x ON x.model = s.model AND x.target = s.target AND x.split = s.split
    """,
}
GRANT_TO_READERS = """
    DO $$ DECLARE reader regrole; BEGIN
        FOR reader IN SELECT grantee FROM pg_class, aclexplode(relacl)
            WHERE oid = CAST('target_metrics' AS regclass) AND privilege_type = 'SELECT'
                AND grantee <> 0
        LOOP EXECUTE concat('GRANT SELECT ON metric_values TO ', reader); END LOOP;
    END $$
"""


def upgrade() -> None:
    op.create_table(
        "metric_scores",
        sa.Column("model", sa.Text(), sa.ForeignKey("models.id"), primary_key=True),
        sa.Column("target", sa.Text(), primary_key=True),
        sa.Column("split", sa.Text(), primary_key=True),
        sa.Column("metric", sa.Text(), primary_key=True),
        sa.Column("value", sa.Double()),
    )
    for metric in METRIC_COLUMNS:
        op.execute(
            f"INSERT INTO metric_scores SELECT model, target, split, '{metric}', {metric}"
            " FROM scores"
        )
    if op.get_bind().dialect.name == "sqlite":
        for name, query in VIEWS.items():
            op.execute(f"DROP VIEW IF EXISTS {name}")
            op.execute(f"CREATE VIEW {name} AS {query}")
    else:
        for name, query in VIEWS.items():  # replacing keeps grants and dependent views
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
        op.execute(GRANT_TO_READERS)
    for metric in METRIC_COLUMNS:
        op.drop_column("scores", metric)
