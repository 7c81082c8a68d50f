"""Browsers that are signed in. Only the hash of each one's cookie is kept."""

from sqlalchemy import Connection, select

from kinlore.coordinator.store.accounts import digest_of
from kinlore.coordinator.store.schema import sessions, tokens

SESSION_SECONDS = 30 * 24 * 3600
_MOST_OF_A_TOKEN = 20


def begin(connection: Connection, cookie: str, token: str, now: float) -> None:
    own = select(sessions.c.digest).filter_by(token=digest_of(token))
    oldest = own.order_by(sessions.c.expires_at.desc()).offset(_MOST_OF_A_TOKEN - 1)
    stale = (sessions.c.expires_at <= now) | sessions.c.digest.in_(oldest)
    connection.execute(sessions.delete().where(stale))
    row = {"digest": digest_of(cookie), "token": digest_of(token)}
    connection.execute(sessions.insert().values(**row, expires_at=now + SESSION_SECONDS))


def account_of(connection: Connection, cookie: str, now: float) -> int | None:
    own = sessions.c.digest == digest_of(cookie), sessions.c.expires_at > now
    return connection.scalar(select(tokens.c.account_id).join(sessions).where(*own))


def end(connection: Connection, cookie: str) -> None:
    connection.execute(sessions.delete().filter_by(digest=digest_of(cookie)))


def end_all(connection: Connection, account: int) -> None:
    own = select(tokens.c.digest).filter_by(account_id=account)
    connection.execute(sessions.delete().where(sessions.c.token.in_(own)))
