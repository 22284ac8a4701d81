"""A model may have scores for several targets. The views of one score a model take the first's."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

VIEWS = {
    "leaderboard": """
        SELECT r.project, r.id AS run, r.started_at, r.metric, c.name AS candidate, c.recipe,
            c.backbone, COALESCE(c.name = r.winner, FALSE) AS winner,
            CASE WHEN m.id IS NOT NULL THEN 'done' ELSE COALESCE(s.status, 'waiting') END AS status,
            COALESCE(m.run <> r.id, FALSE) AS reused, m.parameters, m.seconds,
            v.accuracy AS validation_accuracy, v.log_loss AS validation_log_loss,
            t.accuracy AS test_accuracy, t.balanced_accuracy AS test_balanced_accuracy,
            t.macro_f1 AS test_macro_f1, t.log_loss AS test_log_loss, t.roc_auc AS test_roc_auc,
            v.balanced_accuracy AS validation_balanced_accuracy,
            v.macro_f1 AS validation_macro_f1, v.roc_auc AS validation_roc_auc
        FROM runs r
        JOIN candidates c ON c.run = r.id
        LEFT JOIN steps s ON s.run = r.id AND s.step = 'train' AND s.part = c.name
        LEFT JOIN models m ON m.id = c.model
        LEFT JOIN scores v ON v.model = m.id AND v.split = 'validation' AND v.position = 0
        LEFT JOIN scores t ON t.model = m.id AND t.split = 'test' AND t.position = 0
    """,
    "metric_history": """
        SELECT r.project, r.id AS run, r.started_at, r.version, r.decision, r.reason, r.metric,
            r.winner AS candidate, s.target, s.split, s.examples, s.accuracy, s.balanced_accuracy,
            s.macro_f1, s.log_loss, s.roc_auc
        FROM runs r
        JOIN candidates c ON c.run = r.id AND c.name = r.winner
        JOIN scores s ON s.model = c.model AND s.position = 0
        WHERE r.same_as IS NULL
    """,
    "target_metrics": """
        SELECT r.project, r.id AS run, r.started_at, c.name AS candidate,
            COALESCE(c.name = r.winner, FALSE) AS winner, s.target, s.split, s.examples,
            s.accuracy, s.balanced_accuracy, s.macro_f1, s.log_loss, s.roc_auc
        FROM runs r
        JOIN candidates c ON c.run = r.id
        JOIN scores s ON s.model = c.model
    """,
}
SHARE_WITH_READERS = """
    DO $$ DECLARE reader regrole; BEGIN
        FOR reader IN SELECT grantee FROM pg_class, aclexplode(relacl)
            WHERE oid = CAST('class_metrics' AS regclass) AND privilege_type = 'SELECT'
                AND grantee <> 0
        LOOP EXECUTE concat('GRANT SELECT ON target_metrics TO ', reader); END LOOP;
    END $$
"""


def upgrade() -> None:
    op.add_column("scores", sa.Column("position", sa.Integer(), server_default="0", nullable=False))
    if op.get_bind().dialect.name == "sqlite":
        for name, query in VIEWS.items():
            op.execute(f"DROP VIEW IF EXISTS {name}")
            op.execute(f"CREATE VIEW {name} AS {query}")
        return
    for name, query in VIEWS.items():  # dropping one would lose its grants, and users' own views
        op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
    op.execute(SHARE_WITH_READERS)
