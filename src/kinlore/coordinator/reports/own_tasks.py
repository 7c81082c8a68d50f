"""The attempts of one account's hosts, for their owner."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, Select, select

from kinlore.coordinator.store.schema import attempts, evidence, hosts, studies, units


def of_host(connection: Connection, account: int, host: int, most: int) -> Sequence[Row[Any]]:
    query = _own(account).where(hosts.c.id == host).order_by(attempts.c.id.desc())
    return connection.execute(query.limit(most)).all()


def with_evidence(connection: Connection, account: int, attempt: int) -> Row[Any] | None:
    query = _own(account).add_columns(evidence.c.record).where(attempts.c.id == attempt)
    return connection.execute(query.outerjoin(evidence)).first()


def _own(account: int) -> Select[Any]:
    source = attempts.join(units).join(studies).join(hosts, hosts.c.id == attempts.c.host_id)
    query = select(attempts, units.c.kind, studies.c.name.label("study")).select_from(source)
    return query.where(hosts.c.account_id == account)
