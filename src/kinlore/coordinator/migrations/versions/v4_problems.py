"""Which environment a study's scores are of, and whether it has changed since."""

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("studies", sa.Column("fingerprint", sa.JSON))
    op.add_column("studies", sa.Column("outdated", sa.Boolean, nullable=False, server_default="0"))
