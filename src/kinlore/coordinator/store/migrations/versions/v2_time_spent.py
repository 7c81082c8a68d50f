"""Each study's seconds by kind of unit and phase, and the device that it last learned on."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("studies", sa.Column("time_spent", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("studies", sa.Column("device", sa.Text))
