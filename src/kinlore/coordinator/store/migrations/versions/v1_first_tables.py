"""Workspace format 1."""

import sqlalchemy as sa
from alembic import op

from kinlore.coordinator.store.columns import owner

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "studies",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("tags", sa.JSON, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("created_at", sa.Float, nullable=False),
        sa.Column("started_at", sa.Float, nullable=False),
        sa.Column("active_at", sa.Float, nullable=False),
        sa.Column("seconds", sa.Float, nullable=False),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("identity", sa.JSON, nullable=False),
        sa.Column("source", sa.JSON, nullable=False),
        sa.Column("facts", sa.JSON, nullable=False),
        sa.Column("code", sa.JSON, nullable=False),
        sa.Column("code_changed_in", sa.Integer),
        sa.Column("versions", sa.JSON, nullable=False),
        sa.Column("start", sa.JSON),
        sa.Column("baseline", sa.JSON),
        sa.Column("replays", sa.Boolean, nullable=False),
        sa.Column("scouting_exhausted", sa.Boolean, nullable=False),
        sa.Column("phase", sa.Text, nullable=False),
        sa.Column("round", sa.BigInteger, nullable=False),
        sa.Column("generation", sa.BigInteger, nullable=False),
        sa.Column("env_steps", sa.BigInteger, nullable=False),
        sa.Column("scout_steps", sa.BigInteger, nullable=False),
        sa.Column("replay_steps", sa.BigInteger, nullable=False),
        sa.Column("eval_steps", sa.BigInteger, nullable=False),
        sa.Column("best_agent_id", sa.Integer),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "agents",
        sa.Column("id", sa.Integer, primary_key=True),
        owner("studies", "study_id"),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("generation", sa.Integer, nullable=False),
        sa.Column("place", sa.Integer, nullable=False),
        sa.Column("parents", sa.JSON, nullable=False),
        sa.Column("hyperparameters", sa.JSON, nullable=False),
        sa.Column("steps_lived", sa.BigInteger, nullable=False),
        sa.Column("checkpoint", sa.Text),
        sa.Column("metrics", sa.JSON),
        sa.Column("scores", sa.JSON),
        sa.UniqueConstraint("study_id", "name"),
    )
    op.create_index("agents_by_generation", "agents", ["study_id", "generation"])
    op.create_table(
        "discoveries",
        sa.Column("id", sa.Integer, primary_key=True),
        owner("studies", "study_id"),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("seed", sa.BigInteger, nullable=False),
        sa.Column("actions", sa.LargeBinary, nullable=False),
        sa.Column("length", sa.Integer, nullable=False),
        sa.Column("total", sa.Float, nullable=False),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("finder", sa.Text),
        sa.Column("grew_from", sa.Text),
        sa.Column("env_version", sa.Text, nullable=False),
        sa.Column("generation", sa.Integer, nullable=False),
        sa.UniqueConstraint("study_id", "digest"),
    )
    op.create_index("discoveries_by_origin", "discoveries", ["study_id", "origin"])
    op.create_index("discoveries_by_return", "discoveries", ["study_id", "total"])
    op.create_table(
        "frontiers",
        sa.Column("id", sa.Integer, primary_key=True),
        owner("studies", "study_id"),
        sa.Column("scout", sa.Text),
        sa.Column("seed", sa.BigInteger, nullable=False),
        sa.Column("fine", sa.Boolean, nullable=False),
        sa.Column("blob", sa.Text, nullable=False),
    )
    op.create_table(
        "generations",
        sa.Column("id", sa.Integer, primary_key=True),
        owner("studies", "study_id"),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("env_steps", sa.BigInteger, nullable=False),
        sa.Column("seconds", sa.Float, nullable=False),
        sa.Column("closed_at", sa.Float, nullable=False),
        sa.Column("best_agent", sa.Text),
        sa.Column("scalars", sa.JSON, nullable=False),
        sa.UniqueConstraint("study_id", "number"),
    )
    op.create_table(
        "notices",
        sa.Column("id", sa.Integer, primary_key=True),
        owner("studies", "study_id"),
        sa.Column("topic", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.UniqueConstraint("study_id", "topic"),
    )
    op.create_table(
        "units",
        sa.Column("id", sa.Integer, primary_key=True),
        owner("studies", "study_id"),
        sa.Column("round", sa.Integer, nullable=False),
        sa.Column("generation", sa.Integer, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("start_env_steps", sa.BigInteger, nullable=False),
        sa.Column("target_env_steps", sa.BigInteger, nullable=False),
        sa.Column("task", sa.JSON, nullable=False),
        sa.Column("finder", sa.Text),
        sa.Column("manifest", sa.JSON),
        sqlite_autoincrement=True,
    )
    op.create_index("units_by_round", "units", ["study_id", "round"])
    op.create_index("units_by_state", "units", ["study_id", "state"])
    op.create_table(
        "attempts",
        sa.Column("id", sa.Integer, primary_key=True),
        owner("units", "unit_id"),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("slot", sa.Integer, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("started_at", sa.Float, nullable=False),
        sa.Column("ended_at", sa.Float),
        sa.Column("env_steps", sa.BigInteger, nullable=False),
        sa.Column("blame", sa.Text),
        sa.Column("cause", sa.Text),
        sa.Column("message", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_index("attempts_by_state", "attempts", ["state"])
    op.create_index("attempts_by_unit", "attempts", ["unit_id"])
