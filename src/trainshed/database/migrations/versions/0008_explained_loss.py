"""Add each epoch's reduction of the validation loss, by which candidates are pruned."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("epochs", sa.Column("val_gain", sa.Double()))
