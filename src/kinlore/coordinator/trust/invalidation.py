"""What follows when work that was accepted turns out to be false, or its account is barred."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, func, select

from kinlore.coordinator.store import accounts, host_store
from kinlore.coordinator.store.credit import Credit
from kinlore.coordinator.store.host_store import HostRow
from kinlore.coordinator.store.schema import attempts, hosts, units
from kinlore.coordinator.store.study import Study


def lent_host(study: Study, attempt_id: int | None) -> HostRow | None:
    """Return the host of an accepted attempt, unless it is trusted."""
    query = select(attempts.c.host_id).filter_by(id=attempt_id, state="done")
    host_id = study.connection.scalar(query)
    host = host_store.by_id(study.connection, host_id) if host_id else None
    return host if host and host.account_id else None


def convict(study: Study, attempt_id: int, why: str) -> bool:
    """Take back an attempt and strike its account. Return whether that is now in quarantine."""
    attempt = study.connection.execute(select(attempts).filter_by(id=attempt_id)).one()
    host = host_store.by_id(study.connection, attempt.host_id)
    assert host
    _take_back(study, attempt, "failed", "host", "false_result", why)
    host_store.update(study.connection, host.id, failed=host.failed + 1)
    what = f"attempt {attempt.id}. {why}"
    return accounts.strike(study.connection, host.account_id, what, study.workspace.clock())


def take_back_unchecked(study: Study, account: int, kind: str, *, after: int) -> None:
    """Take the credit for its results since attempt `after`, so that rare audits still deter."""
    own = select(hosts.c.id).filter_by(account_id=account)
    of_kind = select(units.c.id).filter_by(id=attempts.c.unit_id, study_id=study.id, kind=kind)
    unchecked = (attempts.c.host_id.in_(own), attempts.c.id > after, of_kind.exists())
    paid = select(attempts.c.host_id, func.total(attempts.c.credit), func.avg(attempts.c.ended_at))
    query = paid.where(*unchecked, attempts.c.credit > 0).group_by(attempts.c.host_id)
    for host_id, amount, earned_at in study.connection.execute(query).all():
        _lower_credit(study, host_id, Credit.earned(amount, earned_at))
    study.connection.execute(attempts.update().where(*unchecked).values(credit=0))


def give_up_corpus(study: Study, problem: str) -> None:
    study.update(replays=False)
    if study.settings.corpus.enabled:
        hosts_clear = " The fault is the study's, and is not held against any host."
        study.notify(
            "replay",
            f"{study.settings.env} does not replay the same from a seed, so the study trains "
            f"without a corpus: {problem}.{hosts_clear * study.row.served}",
        )


def drop_barred(study: Study, finished: Sequence[Row[Any]]) -> list[Row[Any]]:
    """Return the units, less those that are false or of barred hosts, and what grew from those."""
    spoiled, kept = set[str](), []
    for unit in finished:
        agents = {spec["name"] for spec in unit.task.get("agents", ())}
        is_void = unit.shared and _is_void(study, unit.done_by)
        if not is_void and not agents & spoiled:
            kept.append(unit)
            continue
        spoiled |= agents
        steps = unit.manifest["env_steps"]
        study.update(
            env_steps=study.row.env_steps - steps,
            scout_steps=study.row.scout_steps - steps * (unit.kind == "scout"),
        )
        study.set_unit_state(unit.id, "missed")
    return kept


def _is_void(study: Study, attempt_id: int) -> bool:
    attempt = study.connection.execute(select(attempts).filter_by(id=attempt_id)).one()
    if attempt.state != "done":
        return True
    host = host_store.by_id(study.connection, attempt.host_id)
    if not (host and host_store.why_barred(host, study.workspace.clock())):
        return False
    why = "Its result was dropped unverified, since the host was barred."
    _take_back(study, attempt, "interrupted", "none", "interrupted", why)
    return True


def _take_back(
    study: Study, attempt: Row[Any], state: str, blame: str, cause: str, message: str
) -> None:
    ending = {"state": state, "blame": blame, "cause": cause, "message": message, "credit": 0}
    study.connection.execute(attempts.update().filter_by(id=attempt.id).values(ending))
    study.connection.execute(
        hosts.update().filter_by(id=attempt.host_id).values(done=hosts.c.done - 1)
    )
    _lower_credit(study, attempt.host_id, Credit.earned(attempt.credit, attempt.ended_at))


def _lower_credit(study: Study, host_id: int, by: Credit) -> None:
    if host := host_store.by_id(study.connection, host_id):
        left = Credit.of(host).since(by)
        values = {"credit": left.total, "recent_credit": left.recent, "credited_at": left.at}
        host_store.update(study.connection, host_id, **values)
