"""Accounts, hosts, leases with deadlines, each attempt's evidence, and BOINC's apps."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def _zero(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default="0")


def _given(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _owner(table: str, name: str) -> sa.Column[int]:
    owner = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(name, sa.Integer, owner, nullable=False)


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
            _zero("served", sa.Boolean),
            sa.Column("secret", sa.Text),
            sa.Column("measures", sa.JSON, nullable=False, server_default="{}"),
            _zero("lent_seconds", sa.Float),
            _zero("late_steps", sa.BigInteger),
            sa.Column("enlarge_to", sa.Integer),
            _zero("round_units", sa.Integer),
            _zero("round_steps", sa.BigInteger),
            _zero("round_began_at", sa.Float),
            sa.Column("round_closes_at", sa.Float),
        ],
        "discoveries": [sa.Column("attempt_id", sa.Integer)],
        "units": [
            _zero("shared", sa.Boolean),
            _zero("slice", sa.Integer),
            _zero("leased", sa.Boolean),
            _zero("copy_at", sa.Float),
            sa.Column("shunned", sa.JSON),
            sa.Column("done_by", sa.Integer),
            sa.Column("claimed_by", sa.Integer),
        ],
        "attempts": [
            sa.Column("host_id", sa.Integer),
            _zero("target_env_steps", sa.BigInteger),
            sa.Column("expected_seconds", sa.Float),
            sa.Column("deadline", sa.Float),
            sa.Column("heard_at", sa.Float),
            _zero("memory", sa.BigInteger),
            _zero("disk", sa.BigInteger),
            _zero("credit", sa.Float),
        ],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)


def _add_tables() -> None:
    attempt = sa.ForeignKey("attempts.id", ondelete="CASCADE")
    op.create_table(
        "evidence",
        sa.Column("attempt_id", sa.Integer, attempt, primary_key=True),
        _given("record", sa.JSON),
    )
    op.create_table(
        "accounts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        _given("created_at", sa.Float),
        _zero("strikes", sa.Float),
        _zero("barred_until", sa.Float),
        sa.Column("reason", sa.Text),
        sa.Column("login", sa.Text),
        sa.Column("wishes", sa.JSON),
    )
    op.create_index("accounts_by_login", "accounts", ["login"], unique=True)
    op.create_table(
        "tokens", sa.Column("digest", sa.Text, primary_key=True), _owner("accounts", "account_id")
    )
    op.create_table(
        "hosts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("account_id", sa.Integer, sa.ForeignKey("accounts.id")),
        _given("identity", sa.Text),
        _given("profile", sa.Text),
        _given("seen_at", sa.Float),
        _zero("banned", sa.Boolean),
        _zero("failures_in_a_row", sa.Integer),
        _zero("rests_until", sa.Float),
        _zero("done", sa.Integer),
        _zero("failed", sa.Integer),
        _zero("credit", sa.Float),
        _zero("recent_credit", sa.Float),
        _zero("credited_at", sa.Float),
        sa.UniqueConstraint("identity", "account_id"),
    )
    op.create_index("hosts_by_account", "hosts", ["account_id"])
    op.create_table(
        "speeds",
        _owner("studies", "study_id"),
        _owner("hosts", "host_id"),
        _given("kind", sa.Text),
        _given("steps_per_second", sa.Float),
        sa.PrimaryKeyConstraint("host_id", "study_id", "kind"),
    )
    op.create_table(
        "shares",
        _owner("studies", "study_id"),
        _owner("accounts", "account_id"),
        _given("round", sa.Integer),
        _given("steps", sa.BigInteger),
        _given("asked_at", sa.Float),
        sa.PrimaryKeyConstraint("study_id", "account_id"),
    )
    op.create_table(
        "boinc_hosts",
        _owner("hosts", "host_id"),
        _given("cpid", sa.Text),
        _given("sequence", sa.BigInteger),
        sa.Column("apps", sa.JSON),
        sa.PrimaryKeyConstraint("host_id"),
    )
    op.create_table(
        "apps",
        sa.Column("version", sa.Integer, primary_key=True),
        _zero("withdrawn", sa.Boolean),
        _given("build", sa.JSON),
    )
