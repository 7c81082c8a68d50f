"""Accounts, hosts, leases with deadlines, each attempt's evidence, and BOINC's apps."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from kinlore.coordinator.store.columns import owner, zero

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _add_columns()
    op.drop_index("units_by_state")
    op.drop_index("attempts_by_state")
    op.create_index("units_to_lease", "units", ["study_id", "state", "shared", "copy_at"])
    op.create_index("attempts_by_deadline", "attempts", ["state", "deadline"])
    op.create_index("attempts_by_host", "attempts", ["host_id", "state"])
    failed = sa.text("state = 'failed'")
    op.create_index("attempts_that_failed", "attempts", ["state"], sqlite_where=failed)
    _add_tables()


def _add_columns() -> None:
    added: dict[str, list[sa.Column[Any]]] = {
        "studies": [
            zero("served", sa.Boolean),
            sa.Column("secret", sa.Text),
            sa.Column("measures", sa.JSON, nullable=False, server_default="{}"),
            zero("lent_seconds", sa.Float),
            zero("late_steps", sa.BigInteger),
            sa.Column("enlarge_to", sa.Integer),
            zero("round_units", sa.Integer),
            zero("round_steps", sa.BigInteger),
            zero("round_began_at", sa.Float),
            sa.Column("round_closes_at", sa.Float),
        ],
        "discoveries": [sa.Column("attempt_id", sa.Integer)],
        "units": [
            zero("shared", sa.Boolean),
            zero("slice", sa.Integer),
            zero("leased", sa.Boolean),
            zero("copy_at", sa.Float),
            sa.Column("shunned", sa.JSON),
            sa.Column("done_by", sa.Integer),
            sa.Column("claimed_by", sa.Integer),
        ],
        "attempts": [
            sa.Column("host_id", sa.Integer),
            zero("target_env_steps", sa.BigInteger),
            sa.Column("expected_seconds", sa.Float),
            sa.Column("deadline", sa.Float),
            sa.Column("heard_at", sa.Float),
            zero("memory", sa.BigInteger),
            zero("disk", sa.BigInteger),
            zero("credit", sa.Float),
        ],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)


def _add_tables() -> None:
    op.create_table(
        "evidence",
        owner("attempts", "attempt_id", primary_key=True),
        sa.Column("record", sa.JSON, nullable=False),
    )
    op.create_table(
        "accounts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", sa.Float, nullable=False),
        zero("strikes", sa.Float),
        zero("barred_until", sa.Float),
        sa.Column("reason", sa.Text),
        sa.Column("login", sa.Text),
        sa.Column("wishes", sa.JSON),
    )
    op.create_index("accounts_by_login", "accounts", ["login"], unique=True)
    op.create_table(
        "tokens", sa.Column("digest", sa.Text, primary_key=True), owner("accounts", "account_id")
    )
    op.create_table(
        "hosts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("account_id", sa.Integer, sa.ForeignKey("accounts.id")),
        sa.Column("identity", sa.Text, nullable=False),
        sa.Column("profile", sa.Text, nullable=False),
        sa.Column("seen_at", sa.Float, nullable=False),
        zero("banned", sa.Boolean),
        zero("failures_in_a_row", sa.Integer),
        zero("rests_until", sa.Float),
        zero("done", sa.Integer),
        zero("failed", sa.Integer),
        zero("credit", sa.Float),
        zero("recent_credit", sa.Float),
        zero("credited_at", sa.Float),
        sa.UniqueConstraint("identity", "account_id"),
    )
    op.create_index("hosts_by_account", "hosts", ["account_id"])
    op.create_table(
        "speeds",
        owner("studies", "study_id"),
        owner("hosts", "host_id"),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("steps_per_second", sa.Float, nullable=False),
        sa.PrimaryKeyConstraint("host_id", "study_id", "kind"),
    )
    op.create_table(
        "shares",
        owner("studies", "study_id"),
        owner("accounts", "account_id"),
        sa.Column("round", sa.Integer, nullable=False),
        sa.Column("steps", sa.BigInteger, nullable=False),
        sa.Column("asked_at", sa.Float, nullable=False),
        sa.PrimaryKeyConstraint("study_id", "account_id"),
    )
    op.create_table(
        "boinc_hosts",
        owner("hosts", "host_id", primary_key=True),
        sa.Column("cpid", sa.Text, nullable=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("apps", sa.JSON),
    )
    op.create_table(
        "apps",
        sa.Column("version", sa.Integer, primary_key=True),
        zero("withdrawn", sa.Boolean),
        sa.Column("build", sa.JSON, nullable=False),
    )
