"""Volunteers' accounts: their names, their tokens and their standing."""

import secrets
import time
from typing import Any

from sqlalchemy import Connection, Row, Text, bindparam, case, cast, func, literal, select

from kinlore.base.errors import InputError, brief, printable, suggestion
from kinlore.base.files import content_hash
from kinlore.coordinator.store import deletions
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.schema import accounts, tokens

QUARANTINE_SECONDS = 24 * 3600
BANNED = 1e18
# The third false result in a row is one too many. Twenty sound ones make up for one.
_MOST_STRIKES, _FORGIVEN_FOR_A_RESULT = 2.5, 0.05
MOST_NAME_CHARACTERS = 100

# All that the public may call an account. A ban hides its name too.
PUBLIC_NAME = func.coalesce(
    case((accounts.c.barred_until != BANNED, accounts.c.public_name)),
    literal("account ") + cast(accounts.c.id, Text),
)

_BY_WEAK_KEY = Prepared(select(tokens.c.account_id).filter_by(weak_digest=bindparam("digest")))
_BY_TOKEN = Prepared(select(tokens.c.account_id).where(tokens.c.digest == bindparam("digest")))
_FORGIVE = Prepared(
    accounts.update()
    .filter_by(id=bindparam("account"))
    .values(strikes=func.max(0, accounts.c.strikes - _FORGIVEN_FOR_A_RESULT))
)


def add(connection: Connection, name: str, now: float, **values: Any) -> int:
    account = deletions.next_id(connection, accounts)
    connection.execute(accounts.insert().values(id=account, name=name, created_at=now, **values))
    return account


def by_id(connection: Connection, account: int) -> Row[Any]:
    return connection.execute(select(accounts).filter_by(id=account)).one()


def update(connection: Connection, account: int, **values: Any) -> None:
    connection.execute(accounts.update().filter_by(id=account).values(values))


def find(connection: Connection, name: str) -> Row[Any]:
    if account := connection.execute(select(accounts).filter_by(name=name)).first():
        return account
    advice = suggestion(name, connection.scalars(select(accounts.c.name)))
    if own := connection.scalar(select(accounts.c.name).filter_by(public_name=name)):
        advice = f" That is the public name of {brief(own)}."
    raise InputError(f"There is no account {brief(name)}.{advice}")


def clean_name(text: str) -> str:
    """Return a name that a volunteer typed, for an account or a team."""
    name = printable(" ".join(text.split())).strip()
    if not 0 < len(name) <= MOST_NAME_CHARACTERS:
        raise InputError(f"A name has 1 to {MOST_NAME_CHARACTERS} characters.")
    return name


def invite(connection: Connection, name: str, now: float) -> str:
    """Return a new token of the account, which is made if need be. Only its hash is kept."""
    account = connection.scalar(select(accounts.c.id).filter_by(name=name))
    return add_token(connection, account or add(connection, name, now), secrets.token_hex(16))


def add_token(connection: Connection, account: int, token: str) -> str:
    connection.execute(tokens.insert().values(digest=digest_of(token), account_id=account))
    return token


def revoke(connection: Connection, name: str) -> int:
    """Return how many tokens the account had."""
    account = find(connection, name)
    return connection.execute(tokens.delete().filter_by(account_id=account.id)).rowcount


def authenticate(connection: Connection, token: str, *, or_weak: bool = False) -> int | None:
    query = _BY_WEAK_KEY if or_weak and is_weak(token) else _BY_TOKEN
    return query.scalar(connection, digest=digest_of(token))


def weak_key(connection: Connection, account: int, token: str) -> str:
    """Return a key that can only fetch and report work. It ends with its token."""
    key = f"{account}_{digest_of(f'weak {token}')[:32]}"
    own = tokens.update().filter_by(digest=digest_of(token), weak_digest=None)
    connection.execute(own.values(weak_digest=digest_of(key)))
    return key


def is_weak(token: str) -> bool:
    return "_" in token  # As BOINC's client tells them apart.


def strike(connection: Connection, account: int, what: str, now: float) -> bool:
    """Count a false or broken result. Return whether it puts the account in quarantine."""
    row = by_id(connection, account)
    if row.barred_until > now:
        return False
    changes: dict[str, Any] = {"strikes": row.strikes + 1}
    if changes["strikes"] > _MOST_STRIKES:
        changes = {"strikes": 0, "barred_until": now + QUARANTINE_SECONDS, "reason": what}
    update(connection, account, **changes)
    return "reason" in changes


def forgive_a_little(connection: Connection, account: int) -> None:
    _FORGIVE.run(connection, account=account)


def set_ban(connection: Connection, account: int, banned: bool, reason: str | None) -> None:
    """Lifting a ban ends a quarantine too."""
    update(connection, account, barred_until=BANNED if banned else 0, reason=reason, strikes=0)


def describe_bar(barred_until: float, reason: str | None) -> str:
    if barred_until == BANNED:
        return f"The operator has banned this account. {reason or ''}".strip()
    until = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(barred_until))
    return (
        f"This account is in quarantine for repeated false or broken results. The last: {reason} "
        f"It gets work again at {until}, or sooner if the operator releases it. "
        "Meanwhile, undo any overclocking and test the computer's memory."
    )


def digest_of(token: str) -> str:
    return content_hash(token.encode(errors="replace"))
