"""The computers that run units, and how fast each is."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select
from sqlalchemy.dialects.sqlite import insert

from kinlore.base.errors import InputError
from kinlore.coordinator.store import accounts as account_store
from kinlore.coordinator.store import deletions
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.credit import Credit
from kinlore.coordinator.store.schema import accounts, hosts, speeds
from kinlore.units.protocol import Profile

HostRow = Row[Any]
# The hosts of `train` and of a script's models, which have no other to send a failed unit to.
LOCAL, LOCAL_MODELS = "local", "local models"
MOST_HOSTS_OF_AN_ACCOUNT = 10_000
_WORKER_ONLINE_SECONDS = 150.0  # An idle worker calls at least once a minute.

BARRED_UNTIL = func.coalesce(accounts.c.barred_until, 0).label("barred_until")
WITH_STANDING = select(
    hosts, accounts.c.name.label("account"), BARRED_UNTIL, accounts.c.reason
).select_from(hosts.outerjoin(accounts))
_BY_CALLER = Prepared(
    WITH_STANDING.where(
        hosts.c.identity == bindparam("identity"), hosts.c.account_id.is_(bindparam("account_id"))
    )
)
_BY_ID = Prepared(WITH_STANDING.where(hosts.c.id == bindparam("host_id")))
_UPDATE = Prepared(hosts.update().where(hosts.c.id == bindparam("host_id")))
_SPEED = Prepared(
    select(speeds.c.steps_per_second).filter_by(
        study_id=bindparam("study_id"), host_id=bindparam("host_id"), kind=bindparam("kind")
    )
)
_MEAN = (speeds.c.steps_per_second + insert(speeds).excluded.steps_per_second) / 2
_NOTE_SPEED = Prepared(
    insert(speeds).on_conflict_do_update(speeds.primary_key, set_={"steps_per_second": _MEAN})
)


class NotRegistered(InputError):
    pass


class OverLimit(InputError):
    pass


@dataclass(frozen=True, slots=True)
class Caller:
    """Which host calls, as its engine has established."""

    identity: str
    account: int | None = None  # None for a trusted host.
    studies: tuple[int, ...] | None = None  # Those that it works on. None: the served ones.
    learning_slots: int | None = None  # Its later slots take only what others may not.
    reports: bool = True  # Whether it reports progress. A BOINC host does not.

    @property
    def trusted(self) -> bool:
        return self.account is None


def register(connection: Connection, caller: Caller, profile: Profile, now: float) -> HostRow:
    if caller.account is not None:
        profile = _with_chosen_studies(profile, account_store.by_id(connection, caller.account))
    news: dict[str, Any] = {"profile": profile.model_dump_json(), "seen_at": now, "differs": None}
    if caller.reports:  # Restarting its worker is how an owner says that a fault was fixed.
        news |= {"rests_until": 0, "online_seconds": _WORKER_ONLINE_SECONDS}
    try:
        update(connection, find(connection, caller).id, **news)
    except NotRegistered:
        others = select(func.count()).select_from(hosts).filter_by(account_id=caller.account)
        if connection.execute(others).scalar_one() >= MOST_HOSTS_OF_AN_ACCOUNT:
            raise OverLimit(f"An account may have {MOST_HOSTS_OF_AN_ACCOUNT:,} hosts.") from None
        names = {"identity": caller.identity, "account_id": caller.account}
        news |= {"id": deletions.next_id(connection, hosts), "created_at": now}
        news["banned"] = not caller.trusted and bool(
            deletions.take_ban(connection, caller.identity)
        )
        connection.execute(hosts.insert(), news | names)
    return find(connection, caller)


def apply_chosen_studies(connection: Connection, account: int) -> None:
    """A running worker does not register again when its account's choice changes."""
    owner = account_store.by_id(connection, account)
    for host in connection.execute(select(hosts).filter_by(account_id=account)).all():
        profile = _with_chosen_studies(read_profile(host.profile), owner)
        update(connection, host.id, profile=profile.model_dump_json())


def _with_chosen_studies(profile: Profile, account: Row[Any]) -> Profile:
    if not account.wishes:
        return profile
    chosen = account.wishes.get("studies")
    return profile.model_copy(update={"studies": None if chosen is None else tuple(chosen)})


def sign_off(connection: Connection, caller: Caller) -> None:
    """It is away from now until it registers again."""
    update(connection, find(connection, caller).id, online_seconds=0)


def is_online(now: float) -> ColumnElement[bool]:
    return hosts.c.seen_at + hosts.c.online_seconds > now


def find(connection: Connection, caller: Caller) -> HostRow:
    names = {"identity": caller.identity, "account_id": caller.account}
    if host := _BY_CALLER.first(connection, **names):
        return host
    raise NotRegistered("This host has not registered.")


def by_id(connection: Connection, host_id: int) -> HostRow | None:
    return _BY_ID.first(connection, host_id=host_id)


def update(connection: Connection, host_id: int, **values: Any) -> None:
    _UPDATE.run(connection, **values, host_id=host_id)


@lru_cache(maxsize=1024)
def read_profile(text: str) -> Profile:
    return Profile.model_validate_json(text)


def why_barred(host: HostRow, now: float) -> str | None:
    if host.barred_until > now:
        return account_store.describe_bar(host.barred_until, host.reason)
    return "The operator has banned this host." if host.banned else None


def why_it_differs(host: HostRow, study_id: int, now: float) -> str | None:
    """Say so if the host has another version of the study's environment."""
    until, message = json.loads(host.differs or "{}").get(str(study_id), (0, ""))
    if until <= now:
        return None
    return f"{message} Get the researcher's version, and start the worker again"


def recent_credit(host: HostRow, now: float, more: float = 0.0) -> float:
    return (Credit.of(host) + Credit.earned(more, now)).recent


def speed(connection: Connection, study_id: int, host_id: int, kind: str) -> float | None:
    return _SPEED.scalar(connection, study_id=study_id, host_id=host_id, kind=kind)


def note_speed(connection: Connection, study_id: int, host_id: int, kind: str, rate: float) -> None:
    _NOTE_SPEED.run(
        connection, study_id=study_id, host_id=host_id, kind=kind, steps_per_second=rate
    )
