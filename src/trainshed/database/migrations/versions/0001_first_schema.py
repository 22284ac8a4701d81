"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

VIEWS = {
    "leaderboard": """
        SELECT r.project, r.id AS run, r.started_at, r.metric, c.name AS candidate, c.recipe,
            c.backbone, COALESCE(c.name = r.winner, FALSE) AS winner,
            CASE WHEN m.id IS NOT NULL THEN 'done' ELSE COALESCE(s.status, 'waiting') END AS status,
            COALESCE(m.run <> r.id, FALSE) AS reused, m.parameters, m.seconds,
            v.accuracy AS validation_accuracy, v.log_loss AS validation_log_loss,
            t.accuracy AS test_accuracy, t.balanced_accuracy AS test_balanced_accuracy,
            t.macro_f1 AS test_macro_f1, t.log_loss AS test_log_loss, t.roc_auc AS test_roc_auc
        FROM runs r
        JOIN candidates c ON c.run = r.id
        LEFT JOIN steps s ON s.run = r.id AND s.step = 'train' AND s.part = c.name
        LEFT JOIN models m ON m.id = c.model
        LEFT JOIN scores v ON v.model = m.id AND v.split = 'validation'
        LEFT JOIN scores t ON t.model = m.id AND t.split = 'test'
    """,
    "champions": """
        SELECT project, number AS version, candidate, test_accuracy, reason,
            created_at AS trained_at, changed_at AS champion_since
        FROM versions WHERE status = 'champion'
    """,
    "metric_history": """
        SELECT r.project, r.id AS run, r.started_at, r.version, r.decision, r.reason, r.metric,
            r.winner AS candidate, s.target, s.split, s.examples, s.accuracy, s.balanced_accuracy,
            s.macro_f1, s.log_loss, s.roc_auc
        FROM runs r
        JOIN candidates c ON c.run = r.id AND c.name = r.winner
        JOIN scores s ON s.model = c.model
        WHERE r.same_as IS NULL
    """,
    "class_metrics": """
        SELECT r.project, r.id AS run, r.started_at, c.name AS candidate, s.target, s.split,
            s.name AS class, s.precision, s.recall, s.f1, s.support
        FROM runs r
        JOIN candidates c ON c.run = r.id
        JOIN class_scores s ON s.model = c.model
    """,
    "run_costs": """
        SELECT r.project, r.id AS run, r.kind, r.status, r.started_at, r.finished_at,
            COALESCE(SUM(s.seconds * s.cpus), 0) / 3600 AS cpu_hours,
            COALESCE(SUM(s.seconds * s.gpus), 0) / 3600 AS gpu_hours
        FROM runs r LEFT JOIN steps s ON s.run = r.id
        GROUP BY r.project, r.id, r.kind, r.status, r.started_at, r.finished_at
    """,
    "drift": """
        SELECT r.project, r.id AS run, r.started_at, r.version, d.inputs, d.unreadable, d.raised,
            d.reason
        FROM runs r JOIN drift_checks d ON d.run = r.id
    """,
}


def upgrade() -> None:
    op.create_table(
        "projects",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("has_file", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "history",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("sequence", sa.Integer(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("who", sa.Text(), nullable=False),
        sa.Column("why", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["project"],
            ["projects.name"],
        ),
        sa.PrimaryKeyConstraint("project", "sequence"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("request", sa.JSON(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("snapshot", sa.Text()),
        sa.Column("metric", sa.Text()),
        sa.Column("fingerprint", sa.Text()),
        sa.Column("same_as", sa.Text()),
        sa.Column("winner", sa.Text()),
        sa.Column("decision", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("evidence", sa.JSON()),
        sa.Column("version", sa.Integer()),
        sa.Column("report", sa.Text()),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(
            ["project"],
            ["projects.name"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("origin"),
    )
    op.create_index("runs_by_project", "runs", ["project", "started_at"])
    op.create_table(
        "versions",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("lineage", sa.JSON(), nullable=False),
        sa.Column("candidate", sa.Text(), nullable=False),
        sa.Column("test_accuracy", sa.Double(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("changed_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["project"],
            ["projects.name"],
        ),
        sa.PrimaryKeyConstraint("project", "number"),
    )
    op.create_table(
        "drift_checks",
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("inputs", sa.BigInteger(), nullable=False),
        sa.Column("unreadable", sa.BigInteger(), nullable=False),
        sa.Column("raised", sa.Boolean(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("figures", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run"],
            ["runs.id"],
        ),
        sa.PrimaryKeyConstraint("run"),
    )
    op.create_table(
        "epochs",
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("candidate", sa.Text(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("phase", sa.Text()),
        sa.Column("loss", sa.Double()),
        sa.Column("accuracy", sa.Double()),
        sa.Column("val_loss", sa.Double()),
        sa.Column("val_accuracy", sa.Double()),
        sa.Column("learning_rate", sa.Double()),
        sa.Column("seconds", sa.Double()),
        sa.ForeignKeyConstraint(
            ["run"],
            ["runs.id"],
        ),
        sa.PrimaryKeyConstraint("run", "candidate", "epoch"),
    )
    op.create_table(
        "models",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("work_key", sa.Text(), nullable=False),
        sa.Column("sha256", sa.JSON(), nullable=False),
        sa.Column("card", sa.JSON(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("parameters", sa.BigInteger(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("weights", sa.Text()),
        sa.Column("software", sa.JSON(), nullable=False),
        sa.Column("hardware", sa.JSON(), nullable=False),
        sa.Column("removed", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run"],
            ["runs.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_models_work_key"), "models", ["work_key"])
    op.create_table(
        "steps",
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("part", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("final", sa.Boolean(), nullable=False),
        sa.Column("result", sa.JSON()),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("cpus", sa.Integer(), nullable=False),
        sa.Column("gpus", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(
            ["run"],
            ["runs.id"],
        ),
        sa.PrimaryKeyConstraint("run", "step", "part"),
    )
    op.create_table(
        "candidates",
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("recipe", sa.Text(), nullable=False),
        sa.Column("backbone", sa.Text()),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.Column("model", sa.Text()),
        sa.ForeignKeyConstraint(
            ["model"],
            ["models.id"],
        ),
        sa.ForeignKeyConstraint(
            ["run"],
            ["runs.id"],
        ),
        sa.PrimaryKeyConstraint("run", "name"),
    )
    op.create_table(
        "class_scores",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), server_default="label", nullable=False),
        sa.Column("split", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("precision", sa.Double()),
        sa.Column("recall", sa.Double()),
        sa.Column("f1", sa.Double()),
        sa.Column("support", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["model"],
            ["models.id"],
        ),
        sa.PrimaryKeyConstraint("model", "target", "split", "name"),
    )
    op.create_table(
        "scores",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), server_default="label", nullable=False),
        sa.Column("split", sa.Text(), nullable=False),
        sa.Column("examples", sa.Integer(), nullable=False),
        sa.Column("accuracy", sa.Double(), nullable=False),
        sa.Column("balanced_accuracy", sa.Double(), nullable=False),
        sa.Column("macro_f1", sa.Double(), nullable=False),
        sa.Column("log_loss", sa.Double(), nullable=False),
        sa.Column("roc_auc", sa.Double()),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("confusion", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["model"],
            ["models.id"],
        ),
        sa.PrimaryKeyConstraint("model", "target", "split"),
    )
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
