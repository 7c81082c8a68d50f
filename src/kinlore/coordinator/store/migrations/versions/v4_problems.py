"""Which environment a study's scores are of, rankings apart from fresh scores, and imports."""

import hashlib
import json

import sqlalchemy as sa
from alembic import op

from kinlore.coordinator.store.columns import owner, zero

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("studies", sa.Column("fingerprint", sa.JSON))
    op.add_column("studies", zero("outdated", sa.Boolean))
    op.add_column("studies", sa.Column("played", sa.LargeBinary))
    op.add_column("hosts", sa.Column("differs", sa.Text))
    op.add_column("agents", sa.Column("ranking", sa.JSON))
    op.add_column("discoveries", zero("imported", sa.Boolean))
    op.add_column("discoveries", zero("imitated_in", sa.Integer))
    op.execute("UPDATE discoveries SET imported = 1 WHERE origin = 'import'")
    op.execute("UPDATE agents SET ranking = scores")
    _recover_rankings()
    _freeze_units()


def _recover_rankings() -> None:
    """A final score replaced the winner's ranking, which its generation's record still has."""
    connection = op.get_bind()
    winners = connection.exec_driver_sql(
        "SELECT best_agent_id, scalars FROM studies JOIN generations"
        " ON study_id = studies.id AND number = studies.generation WHERE phase = 'score'"
    )
    for agent, scalars in winners.all():
        ranking = {
            name.removeprefix("best/"): value
            for name, value in json.loads(scalars).items()
            if name.startswith("best/")
        }
        connection.exec_driver_sql(
            "UPDATE agents SET ranking = ? WHERE id = ?", (json.dumps(ranking), agent)
        )


def _freeze_units() -> None:
    op.add_column("units", sa.Column("frozen", sa.Text))
    op.create_table(
        "frozen_settings",
        owner("studies", "study_id"),
        sa.Column("digest", sa.Text),
        sa.Column("document", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("study_id", "digest"),
    )
    run = op.get_bind().exec_driver_sql
    for row in run("SELECT * FROM studies").mappings().all():
        fields = {name: json.loads(row[name]) for name in ("settings", "source", "facts")}
        replays = bool(row["replays"] and json.loads(row["baseline"] or "null"))
        document = json.dumps(fields | {"replays": replays})
        digest = hashlib.sha256(document.encode()).hexdigest()[:16]
        run("INSERT INTO frozen_settings VALUES (?, ?, ?)", (row["id"], digest, document))
        run("UPDATE units SET frozen = ? WHERE study_id = ?", (digest, row["id"]))
