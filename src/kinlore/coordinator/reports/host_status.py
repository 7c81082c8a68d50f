"""The hosts of a workspace, and what they can do for a study, as records that print as JSON."""

import math
from collections import Counter
from typing import Any

from sqlalchemy import Connection, func, select, true

from kinlore.config.record import Record
from kinlore.coordinator.dispatch.eligibility import why_ineligible
from kinlore.coordinator.dispatch.study_view import StudyView
from kinlore.coordinator.schedules import placement
from kinlore.coordinator.store import accounts, host_store
from kinlore.coordinator.store.host_store import HostRow
from kinlore.coordinator.store.schema import accounts as account_table
from kinlore.coordinator.store.schema import attempts, hosts, speeds, studies, tokens, units
from kinlore.coordinator.store.study import Study
from kinlore.units.kinds.base import Needs
from kinlore.units.protocol import Profile

_MOST_REASONS = 3


class HostStatus(Record):
    id: int
    name: str
    account: str | None
    state: str  # online, away, resting, quarantined or banned
    reason: str | None
    seen_at: float
    running: int
    done: int
    failed: int
    credit: float
    profile: Profile
    steps_per_second: dict[str, dict[str, float]]  # By study, and kind of unit.


class AccountStatus(Record):
    name: str
    public_name: str | None
    state: str  # good, quarantined or banned
    reason: str | None
    tokens: int
    hosts: int
    credit: float


class FleetStatus(Record):
    can_keep_busy: int  # Slots, which is hosts if each has one.
    why_no_more: str | None  # Would help a served study.
    needs: Needs  # Of a unit of the present kind.
    hosts_online: int
    hosts_that_fit: int
    why_none_fits: tuple[str, ...]
    server_running: bool


def read_fleet(study: Study) -> FleetStatus:
    connection, population = study.connection, study.settings.population
    view, now = StudyView.of(connection, study.id), study.workspace.clock()
    scouts = study.row.phase in ("scout", "verify") or study.settings.only_scouts
    outlook = placement.outlook(study) if study.row.asynchronous and study.row.baseline else None
    scouts = scouts or bool(outlook and outlook.scouts)
    kind = "scout" if scouts else study.settings.main_kind
    problems: Counter[str | None] = Counter()
    if study.row.served:
        online = host_store.is_online(now), hosts.c.account_id.is_not(None)
        for host in connection.execute(host_store.WITH_STANDING.where(*online)):
            problems[_problem(view, kind, host, now)] += 1
    fitting, online_count = problems[None], problems.total()
    why = [
        f"{problem} (hosts: {count:,})" for problem, count in problems.most_common(_MOST_REASONS)
    ]
    if study.row.served and not online_count:
        why = ["no volunteer host is online"]
    together = population.group_size if kind == "learn" else 1
    return FleetStatus(
        can_keep_busy=outlook.slots if outlook else math.ceil(population.size / together),
        why_no_more=outlook.limit if outlook and study.row.state == "running" else None,
        needs=view.needs(kind),
        hosts_online=online_count,
        hosts_that_fit=fitting,
        why_none_fits=() if fitting else tuple(why),
        server_running=study.workspace.is_served(),
    )


def units_on_offer(study: Study) -> int:
    """Most served units are made only when a host asks, so they count before they exist."""
    own = select(func.count()).select_from(units).filter_by(study_id=study.id, shared=True)
    waiting, running = (
        study.connection.scalar(own.filter_by(state=state)) or 0 for state in ("waiting", "running")
    )
    if not (study.row.asynchronous and study.row.baseline):
        return waiting
    return max(waiting, placement.outlook(study).slots - running)


def read_hosts(connection: Connection, now: float, account: int | None = None) -> list[HostStatus]:
    own = true() if account is None else hosts.c.account_id == account
    held = (
        select(attempts.c.host_id, func.count())
        .filter_by(state="running")
        .where(attempts.c.host_id.in_(select(hosts.c.id).where(own)))
    )
    running = {host: count for host, count in connection.execute(held.group_by("host_id"))}  # noqa: C416
    rates: dict[int, dict[str, Any]] = {}
    for row in connection.execute(
        select(speeds, studies.c.name).select_from(speeds.join(studies).join(hosts)).where(own)
    ):
        rates.setdefault(row.host_id, {}).setdefault(row.name, {})[row.kind] = row.steps_per_second
    return [
        HostStatus(
            id=host.id,
            name=(profile := host_store.read_profile(host.profile)).name,
            account=host.account,
            state=_state(host, now),
            reason=host_store.why_barred(host, now),
            seen_at=host.seen_at,
            running=running.get(host.id, 0),
            done=host.done,
            failed=host.failed,
            credit=round(host.credit, 3),
            profile=profile,
            steps_per_second=rates.get(host.id, {}),
        )
        for host in connection.execute(host_store.WITH_STANDING.where(own).order_by(hosts.c.id))
    ]


def read_accounts(connection: Connection, now: float) -> list[AccountStatus]:
    def total(value: Any, owner: Any) -> Any:
        return select(func.total(value)).where(owner == account_table.c.id).scalar_subquery()

    query = select(
        account_table,
        total(1, tokens.c.account_id).label("tokens"),
        total(1, hosts.c.account_id).label("hosts"),
        total(hosts.c.credit, hosts.c.account_id).label("credit"),
    )
    return [
        AccountStatus(
            name=row.name,
            public_name=row.public_name,
            state=_standing(row.barred_until, now) or "good",
            reason=row.reason if row.barred_until > now else None,
            tokens=row.tokens,
            hosts=row.hosts,
            credit=round(row.credit, 3),
        )
        for row in connection.execute(query.order_by(account_table.c.id))
    ]


def _problem(view: StudyView, kind: str, host: HostRow, now: float) -> str | None:
    if host_store.why_barred(host, now):
        return "the host is banned or in quarantine"
    profile = host_store.read_profile(host.profile)
    slots = sorted({*range(len(profile.gpus)), profile.slots - 1}, reverse=True)
    problems = [why_ineligible(view, kind, profile, slot, trusted=False) for slot in slots]
    return problems[0] if all(problems) else None


def _standing(barred_until: float, now: float) -> str | None:
    if barred_until <= now:
        return None
    return "banned" if barred_until == accounts.BANNED else "quarantined"


def _state(host: HostRow, now: float) -> str:
    if barred := "banned" if host.banned else _standing(host.barred_until, now):
        return barred
    if host.seen_at + host.online_seconds <= now:
        return "away"
    return "resting" if host.rests_until > now else "online"
