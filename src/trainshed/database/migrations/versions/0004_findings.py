"""Add the findings of runs."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

CREATE_VIEW = """
    CREATE VIEW findings AS
    SELECT r.project, r.id AS run, r.kind AS run_kind, r.started_at, f.step, f.kind, f.subject,
        f.message, f.remedy, f.blocks_promotion
    FROM runs r
    JOIN run_findings f ON f.run = r.id
    WHERE NOT f.accepted
"""
GRANT_TO_READERS = """
    DO $$ DECLARE reader regrole; BEGIN
        FOR reader IN SELECT grantee FROM pg_class, aclexplode(relacl)
            WHERE oid = CAST('class_metrics' AS regclass) AND privilege_type = 'SELECT'
                AND grantee <> 0
        LOOP EXECUTE concat('GRANT SELECT ON findings TO ', reader); END LOOP;
    END $$
"""


def upgrade() -> None:
    text_columns = ("step", "part", "kind", "subject", "message", "remedy")
    op.create_table(
        "run_findings",
        sa.Column("run", sa.Text(), sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in text_columns),
        sa.Column("blocks_promotion", sa.Boolean(), nullable=False),
        sa.Column("accepted", sa.Boolean(), nullable=False),
    )
    op.execute(CREATE_VIEW)
    if op.get_bind().dialect.name == "postgresql":
        op.execute(GRANT_TO_READERS)
