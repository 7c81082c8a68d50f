"""The people who lend computers: their tokens, and their standing."""

import secrets
import time
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from kinlore.base.errors import InputError, brief, suggestion
from kinlore.base.files import content_hash
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.schema import accounts, tokens

QUARANTINE_SECONDS = 24 * 3600
BANNED = 1e18
# The third false result in a row is one too many. Twenty sound ones make up for one.
_MOST_STRIKES, _FORGIVEN_FOR_A_RESULT = 2.5, 0.05

_BY_TOKEN = Prepared(select(tokens.c.account_id).where(tokens.c.digest == bindparam("digest")))
_FORGIVE = Prepared(
    accounts.update()
    .filter_by(id=bindparam("account"))
    .values(strikes=func.max(0, accounts.c.strikes - _FORGIVEN_FOR_A_RESULT))
)


def invite(connection: Connection, name: str, now: float) -> str:
    """Return a new token of the account, which is made if need be. Only its hash is kept."""
    account = connection.scalar(select(accounts.c.id).filter_by(name=name))
    if account is None:
        added = accounts.insert().values(name=name, created_at=now).returning(accounts.c.id)
        account = connection.scalar(added)
    return add_token(connection, account, secrets.token_hex(16))


def add_token(connection: Connection, account: int | None, token: str) -> str:
    connection.execute(tokens.insert().values(digest=_digest(token), account_id=account))
    return token


def revoke(connection: Connection, name: str) -> int:
    """Return how many tokens the account had."""
    account = find(connection, name)
    return connection.execute(tokens.delete().filter_by(account_id=account.id)).rowcount


def authenticate(connection: Connection, token: str) -> int | None:
    return _BY_TOKEN.scalar(connection, digest=_digest(token))


def find(connection: Connection, name: str) -> Row[Any]:
    if account := connection.execute(select(accounts).filter_by(name=name)).first():
        return account
    advice = suggestion(name, connection.scalars(select(accounts.c.name)))
    raise InputError(f"There is no account {brief(name)}.{advice}")


def strike(connection: Connection, account: int, what: str, now: float) -> bool:
    """Count a false or broken result. Return whether it puts the account in quarantine."""
    row = connection.execute(select(accounts).filter_by(id=account)).one()
    if row.barred_until > now:
        return False
    changes: dict[str, Any] = {"strikes": row.strikes + 1}
    if changes["strikes"] > _MOST_STRIKES:
        changes = {"strikes": 0, "barred_until": now + QUARANTINE_SECONDS, "reason": what}
    connection.execute(accounts.update().filter_by(id=account).values(changes))
    return "reason" in changes


def forgive_a_little(connection: Connection, account: int) -> None:
    _FORGIVE.run(connection, account=account)


def set_ban(connection: Connection, account: int, banned: bool, reason: str | None) -> None:
    """Lifting a ban ends a quarantine too."""
    standing = {"barred_until": BANNED if banned else 0, "reason": reason, "strikes": 0}
    connection.execute(accounts.update().filter_by(id=account).values(standing))


def describe_bar(barred_until: float, reason: str | None) -> str:
    if barred_until == BANNED:
        return f"The operator has banned this account. {reason or ''}".strip()
    until = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(barred_until))
    return (
        f"This account is in quarantine for repeated false or broken results. The last: {reason} "
        f"It gets work again at {until}, or sooner if the operator runs 'kinlore hosts release'. "
        "Meanwhile, undo any overclocking and run 'kinlore doctor'."
    )


def _digest(token: str) -> str:
    return content_hash(token.encode(errors="replace"))
