"""Add review counts, drift by feature, the effects of prediction policies, and suggestions."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

VIEWS = {
    "reviews": """
        SELECT r.project, r.id AS run, r.started_at, r.version, d.inputs, d.unreadable,
            c.low_confidence, c.out_of_distribution
        FROM runs r
        JOIN drift_checks d ON d.run = r.id
        JOIN review_counts c ON c.run = r.id
    """,
    "input_drift": """
        SELECT r.project, r.id AS run, r.started_at, r.version, f.feature, f.distance,
            f.missing_share, f.unknown_share, f.cause
        FROM runs r
        JOIN feature_checks f ON f.run = r.id
    """,
    "policies": """
        SELECT r.project, r.id AS run, r.started_at, p.version, p.max_error_rate, p.min_confidence,
            p.automated_share, p.automated_error_rate, p.class_costs, p.cost_effect
        FROM runs r
        JOIN policy_effects p ON p.run = r.id
    """,
    "suggestions": """
        SELECT r.project, r.id AS run, r.started_at, r.version, s.position, s.input, s.predicted,
            s.uncertainty
        FROM runs r
        JOIN suggested_inputs s ON s.run = r.id
    """,
}
GRANT_TO_READERS = f"""
    DO $$ DECLARE reader regrole; BEGIN
        FOR reader IN SELECT grantee FROM pg_class, aclexplode(relacl)
            WHERE oid = CAST('class_metrics' AS regclass) AND privilege_type = 'SELECT'
                AND grantee <> 0
        LOOP EXECUTE concat('GRANT SELECT ON {", ".join(VIEWS)} TO ', reader); END LOOP;
    END $$
"""


def upgrade() -> None:
    def build_required(data_type: sa.types.TypeEngine, *names: str) -> list[sa.Column]:
        return [sa.Column(name, data_type, nullable=False) for name in names]

    tables = {
        "review_counts": [
            sa.Column(name, sa.BigInteger()) for name in ("low_confidence", "out_of_distribution")
        ],
        "feature_checks": [
            sa.Column("position", sa.Integer(), primary_key=True),
            *build_required(sa.Text(), "feature"),
            *build_required(sa.Double(), "distance", "missing_share", "unknown_share"),
            sa.Column("cause", sa.Text()),
        ],
        "policy_effects": [
            *build_required(sa.Integer(), "version"),
            *build_required(sa.Double(), "max_error_rate", "min_confidence", "automated_share"),
            sa.Column("automated_error_rate", sa.Double()),
            *build_required(sa.JSON(), "class_costs"),
            sa.Column("cost_effect", sa.Text()),
        ],
        "suggested_inputs": [
            sa.Column("position", sa.Integer(), primary_key=True),
            *build_required(sa.Text(), "input", "predicted"),
            *build_required(sa.Double(), "uncertainty"),
        ],
    }
    for name, columns in tables.items():
        run_column = sa.Column("run", sa.Text(), sa.ForeignKey("runs.id"), primary_key=True)
        op.create_table(name, run_column, *columns)
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
    if op.get_bind().dialect.name == "postgresql":
        op.execute(GRANT_TO_READERS)
