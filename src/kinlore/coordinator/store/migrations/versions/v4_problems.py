"""Fingerprints, rankings apart from fresh scores, imports, design studies, and the community."""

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
    _add_study_tables()
    _leave_quorums()
    _add_learners()
    _add_community_columns()
    _add_community_tables()
    _add_audits_and_salts()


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


def _add_study_tables() -> None:
    op.add_column("agents", sa.Column("corpus", sa.Text))
    op.create_index("discoveries_by_seed", "discoveries", ["study_id", "seed"])
    op.create_table(
        "corpus_finders",
        owner("studies", "study_id"),
        sa.Column("corpus", sa.Text, nullable=False),
        sa.Column("discoveries", sa.Integer, nullable=False),
        sa.Column("finders", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("study_id", "corpus"),
    )
    op.create_table(
        "design_problems",
        owner("studies", "study_id"),
        sa.Column("seed", sa.BigInteger, nullable=False),
        sa.Column("name", sa.Text),
        zero("solved", sa.Boolean),
        sa.Column("discovery_id", sa.Integer),
        sa.Column("record_id", sa.Integer),
        sa.Column("drawing", sa.LargeBinary),
        zero("steps", sa.BigInteger),
        sa.PrimaryKeyConstraint("study_id", "seed"),
    )
    op.create_table(
        "design_records",
        sa.Column("id", sa.Integer, primary_key=True),
        owner("studies", "study_id"),
        sa.Column("seed", sa.BigInteger, nullable=False),
        sa.Column("total", sa.Float, nullable=False),
        sa.Column("solved", sa.Boolean, nullable=False),
        sa.Column("solution", sa.Text),
        sa.Column("finder", sa.Text),
        sa.Column("attempt_id", sa.Integer),
        sa.Column("generation", sa.Integer, nullable=False),
        sa.Column("env_steps", sa.BigInteger, nullable=False),
        sa.Column("seconds", sa.Float, nullable=False),
        sa.Index("design_records_by_problem", "study_id", "seed"),
    )
    op.create_table(
        "design_models",
        owner("studies", "study_id", primary_key=True),
        sa.Column("arrays", sa.LargeBinary, nullable=False),
    )


def _leave_quorums() -> None:
    op.execute(
        "UPDATE studies SET settings = json_set(settings, '$.population.size', enlarge_to)"
        " WHERE enlarge_to IS NOT NULL"
    )
    for name in ("enlarge_to", "round_units", "round_steps", "round_began_at", "round_closes_at"):
        op.drop_column("studies", name)
    op.add_column("studies", zero("asynchronous", sa.Boolean))
    # A unit is no longer cut for a host, so the result of a part could not be checked.
    op.execute(
        "UPDATE attempts SET deadline = NULL, state = iif(state = 'running', 'interrupted', state)"
        " WHERE target_env_steps BETWEEN 1"
        " AND (SELECT target_env_steps - 1 FROM units WHERE id = unit_id)"
    )
    op.execute(
        "UPDATE units SET state = 'waiting', copy_at = 0 WHERE state = 'running'"
        " AND id NOT IN (SELECT unit_id FROM attempts WHERE state = 'running')"
    )
    for name in ("slice", "leased"):
        op.drop_column("units", name)
    op.add_column("units", zero("steps", sa.BigInteger))
    op.add_column("units", sa.Column("inputs", sa.JSON))
    op.execute(
        "UPDATE units SET steps = target_env_steps - start_env_steps, inputs ="
        " (SELECT json_group_array(atom) FROM json_tree(task)"
        " WHERE length(atom) = 64 AND atom NOT GLOB '*[^0-9a-f]*'"
        " AND (kind != 'fit' OR key = 'data'))"  # A model's other hashes name no blob.
    )
    op.drop_index("units_by_round")
    columns = ["study_id", "round", "state", "kind", "shared", "steps"]
    op.create_index("units_by_round", "units", columns)
    op.create_index(
        "discoveries_by_generation", "discoveries", ["study_id", "generation", "origin"]
    )
    columns = ["study_id", "imitated_in", "digest"]
    op.create_index("imports", "discoveries", columns, sqlite_where=sa.text("imported = 1"))
    op.drop_table("shares")


def _add_learners() -> None:
    op.add_column("studies", sa.Column("common_start_id", sa.Integer))
    op.add_column("frontiers", sa.Column("lent", sa.Text))
    op.add_column("agents", sa.Column("slices", sa.JSON))
    op.create_table(
        "learners",
        owner("studies", "study_id"),
        sa.Column("place", sa.Integer, nullable=False),
        sa.Column("hyperparameters", sa.JSON, nullable=False),
        sa.Column("agent_id", sa.Integer),
        sa.Column("follows", sa.Integer),
        zero("generation", sa.Integer),
        sa.Column("unit_id", sa.Integer),
        sa.Column("parents", sa.JSON),
        sa.Column("host_id", sa.Integer),
        zero("freed_at", sa.Float),
        sa.PrimaryKeyConstraint("study_id", "place"),
    )
    op.create_table(
        "evaluations",
        owner("agents", "agent_id"),
        sa.Column("first_seed", sa.BigInteger, nullable=False),
        sa.Column("episodes", sa.Integer, nullable=False),
        sa.Column("generation", sa.Integer, nullable=False),
        sa.Column("scores", sa.JSON, nullable=False),
        sa.Column("variance", sa.Float, nullable=False),
        sa.PrimaryKeyConstraint("agent_id", "generation", "first_seed", "episodes"),
    )
    op.create_table(
        "demands",
        owner("studies", "study_id"),
        owner("accounts", "account_id"),
        sa.Column("until", sa.Float, nullable=False),
        sa.PrimaryKeyConstraint("study_id", "account_id"),
    )


def _add_community_columns() -> None:
    """No name that is stored so far has been confirmed by its owner."""
    for name in ("public_name", "address", "salt", "password", "cpid"):
        op.add_column("accounts", sa.Column(name, sa.Text))
    op.add_column("accounts", zero("exported", sa.Boolean))
    op.add_column("accounts", zero("shows_hosts", sa.Boolean))
    op.add_column("accounts", sa.Column("team_id", sa.Integer))
    op.add_column("accounts", sa.Column("joined_with", sa.JSON))
    op.execute("UPDATE accounts SET cpid = lower(hex(randomblob(16)))")
    op.add_column("tokens", sa.Column("weak_digest", sa.Text))
    op.create_index("tokens_by_weak_digest", "tokens", ["weak_digest"])
    op.add_column("hosts", zero("created_at", sa.Float))
    op.execute(
        "UPDATE hosts SET created_at ="
        " coalesce((SELECT min(started_at) FROM attempts WHERE host_id = hosts.id), seen_at)"
    )
    online = sa.Column("online_seconds", sa.Float, nullable=False, server_default="660")
    op.add_column("hosts", online)
    op.add_column("boinc_hosts", sa.Column("hardware", sa.JSON))


def _add_community_tables() -> None:
    op.create_table(
        "teams",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("folded_name", sa.Text, nullable=False, unique=True),
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("is_open", sa.Boolean, nullable=False),
        sa.Column("founder_id", sa.Integer),
        sa.Column("created_at", sa.Float, nullable=False),
        zero("credit", sa.Float),
        zero("recent_credit", sa.Float),
        zero("credited_at", sa.Float),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column(
            "token", sa.Text, sa.ForeignKey("tokens.digest", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("expires_at", sa.Float, nullable=False),
        sa.Index("sessions_by_token", "token"),
    )
    op.create_table(
        "deletions",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("cpid", sa.Text),
        sa.Column("deleted_at", sa.Float, nullable=False),
    )
    op.create_table(
        "bans",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("barred_until", sa.Float, nullable=False),
        sa.Column("reason", sa.Text),
    )
    op.create_table(
        "news",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("created_at", sa.Float, nullable=False),
        sqlite_autoincrement=True,
    )


def _add_audits_and_salts() -> None:
    op.add_column("studies", zero("audits_after", sa.Float))
    op.add_column("accounts", sa.Column("audits", sa.JSON))
    op.create_table(
        "salts",
        sa.Column("purpose", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
