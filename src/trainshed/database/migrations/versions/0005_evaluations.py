"""Add evaluations on other sources, and production scores."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

VIEWS = {
    "evaluations": """
        SELECT r.project, r.id AS run, r.kind AS run_kind, r.started_at,
            COALESCE(e.version, r.version) AS version, e.source, e.target,
            e.seen_count AS seen_examples, s.slice_column, s.slice_value, s.class_name AS class,
            s.metric, s.examples, s.value, s.low, s.high
        FROM runs r
        JOIN run_evaluations e ON e.run = r.id
        JOIN evaluation_scores s ON s.run = r.id
    """,
    "production": """
        SELECT r.project, r.id AS run, r.started_at AS predicted_at, p.labelled_at, r.version,
            p.metric, p.examples, p.value, p.low, p.high, p.reported
        FROM runs r
        JOIN production_scores p ON p.run = r.id
    """,
}
GRANT_TO_READERS = """
    DO $$ DECLARE reader regrole; BEGIN
        FOR reader IN SELECT grantee FROM pg_class, aclexplode(relacl)
            WHERE oid = CAST('class_metrics' AS regclass) AND privilege_type = 'SELECT'
                AND grantee <> 0
        LOOP EXECUTE concat('GRANT SELECT ON evaluations, production TO ', reader); END LOOP;
    END $$
"""


def create_run_table(name: str, *columns: sa.Column) -> None:
    op.create_table(
        name, sa.Column("run", sa.Text(), sa.ForeignKey("runs.id"), primary_key=True), *columns
    )


def build_estimate_columns() -> list[sa.Column]:
    return [
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("examples", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.Double()) for name in ("value", "low", "high")),
    ]


def upgrade() -> None:
    create_run_table(
        "run_evaluations",
        sa.Column("version", sa.Integer()),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("source", "target")),
        sa.Column("seen_count", sa.BigInteger(), nullable=False),
        sa.Column("result", sa.JSON(), nullable=False),
    )
    create_run_table(
        "evaluation_scores",
        sa.Column("position", sa.Integer(), primary_key=True),
        *(sa.Column(name, sa.Text()) for name in ("slice_column", "slice_value", "class_name")),
        *build_estimate_columns(),
    )
    create_run_table(
        "production_scores",
        sa.Column("labels_key", sa.Text(), nullable=False),
        sa.Column("labelled_at", sa.DateTime(timezone=True), nullable=False),
        *build_estimate_columns(),
        sa.Column("reported", sa.Double()),
    )
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
    if op.get_bind().dialect.name == "postgresql":
        op.execute(GRANT_TO_READERS)
