"""Spot checks of untrusted results: which to check, and what follows from an audit."""

from typing import Any

from sqlalchemy import Row, func, select

from kinlore.base.seeds import derive_seed, stream
from kinlore.coordinator.store import accounts, frontier_store, problems
from kinlore.coordinator.store.schema import attempts, hosts, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.trust import exactness, invalidation
from kinlore.corpus.discovery import pack_discoveries
from kinlore.units.conf import UnitConf
from kinlore.units.kinds.audit import AuditResult, AuditTask, Learning, Replaying, Scouting
from kinlore.units.kinds.base import DISCOVERIES_FILE, Manifest, checkpoint_file
from kinlore.units.kinds.learn import LearnTask
from kinlore.units.kinds.scout import ScoutResult, ScoutTask
from kinlore.units.kinds.verify import VerifyResult

_CHANCES = (1, 1, 1 / 4, 1 / 16, 1 / 100)  # By how many audits of its kind the account has passed.
_SHARE, _SAVED_UP_SECONDS = 0.1, 20.0  # Of one trusted slot's time.
_MOST_WAITING, _MOST_WAITING_OF_SUSPECTS = 2, 16
_LEAST_DEPTH = 10_000
_UNITS_BETWEEN_DOUBTS, _RECENT_UNITS = 50, 200


def plan_audit(study: Study, attempt_id: int, conf: UnitConf, result: Manifest) -> None:
    """Decide, by the study's secret, whether to check a result that has just been accepted."""
    task, host = conf.task, invalidation.lent_host(study, attempt_id)
    if host is None or not result.env_steps or not isinstance(task, LearnTask | ScoutTask):
        return
    account = accounts.by_id(study.connection, host.account_id)
    rng, passed = stream(study.row.secret, "audit", attempt_id), _record(account, task.kind)[0]
    if account.strikes:
        if _waiting(study) >= _MOST_WAITING_OF_SUSPECTS:
            return
    elif rng.random() >= _CHANCES[min(passed, len(_CHANCES) - 1)] or not _has_time(study):
        return
    question: Learning | Scouting
    if isinstance(task, LearnTask):
        spec = task.agents[rng.integers(len(task.agents))]
        own = task.model_copy(update={"agents": (spec,)})
        question = Learning(task=own, checkpoint=result.files[checkpoint_file(spec.name)])
    else:
        assert isinstance(result, ScoutResult)
        # Most audits are short, but there is no point past which a host is safe to stop.
        depth = min(int(_LEAST_DEPTH / (1 - rng.random())), conf.steps)
        same_code = exactness.has_same_code(study, host)
        question = Scouting(
            task=task, steps=conf.steps, trail=result.trail, solved=result.solved,
            claims=result.files.get(DISCOVERIES_FILE), depth=depth, same_code=same_code,
            exact=same_code and exactness.is_exact(study.facts) and not task.policy,
        )  # fmt: skip
    _add(study, question, attempt_id, conf.seeds)


def take_objections(study: Study, unit: Row[Any], result: VerifyResult) -> bool:
    """Act on the claims that a `verify` unit rejected. Return whether to keep its result."""
    objection = next(filter(None, result.objections), None)
    if objection is None:
        return True
    if study.row.secret:  # It has been served, so the claim may be untrusted.
        if unit.generation != study.row.code_changed_in:
            note_objection(study, unit.claimed_by, objection, unit.task["claims"])
    elif not exactness.has_exact_snapshots(study.facts):
        if unit.task["reports"]:
            frontier_store.forget(study)
            return False
    # A trusted slot does not lie. So a claim that fails shows a fault in the environment,
    # unless it was made before that environment's code or version changed.
    elif unit.generation != study.row.code_changed_in:
        invalidation.give_up_corpus(
            study,
            f"a discovery was rejected because {objection}. Either some state survives reset, or "
            "some randomness is not drawn from self.np_random",
        )
    return True


def note_objection(
    study: Study, attempt_id: int | None, objection: str, claims: str | None = None
) -> None:
    """Have the environment looked at before anybody is blamed for a claim that failed replay."""
    host = invalidation.lent_host(study, attempt_id)
    if host and exactness.replays_alike(study, host):
        if host.barred_until <= study.workspace.clock():
            _doubt(study, attempt_id, f"A discovery was false: {objection}.", claims)
    elif not any(task["question"]["of"] == "replay" for task in _recent_audits(study)):
        _doubt(study, None, None, claims)


def take_audit(study: Study, unit: Row[Any], result: AuditResult) -> int | None:
    """Return the account that this audit puts in quarantine, if it does."""
    _charge(study, unit)
    question, host = AuditTask(**unit.task).question, invalidation.lent_host(study, unit.claimed_by)
    if study.row.code_changed_in is not None and study.row.code_changed_in >= unit.generation:
        return None
    if result.replay_problem:
        invalidation.give_up_corpus(study, result.replay_problem)
    if host is None:
        return None
    account = accounts.by_id(study.connection, host.account_id)
    if isinstance(question, Replaying):
        if not question.accusation or not study.row.replays or _fails_for_all(study, account.id):
            return None
        why = question.accusation
    elif result.objection is None:
        passed, last = _record(account, question.of)
        _keep_record(study, account, question.of, passed + 1, max(last, unit.claimed_by))
        return None
    elif isinstance(question, Scouting):
        _keep_record(study, account, question.of, 0, _record(account, question.of)[1])
        _doubt(study, unit.claimed_by, result.objection, None)
        return None
    else:
        _keep_record(study, account, question.of, 0, _record(account, question.of)[1])
        why = result.objection
    if not invalidation.convict(study, unit.claimed_by, why):
        return None
    for kind, (passed, last) in (accounts.by_id(study.connection, account.id).audits or {}).items():
        if not passed:
            invalidation.take_back_unchecked(study, account.id, kind, after=last)
    return account.id


def _record(account: Row[Any], kind: str) -> tuple[int, int]:
    """Return how many audits in a row it has passed, and the last attempt that passed one."""
    passed, last = (account.audits or {}).get(kind, (0, 0))
    return passed, last


def _keep_record(study: Study, account: Row[Any], kind: str, passed: int, last: int) -> None:
    records = (account.audits or {}) | {kind: (passed, last)}
    accounts.update(study.connection, account.id, audits=records)


def _doubt(
    study: Study, attempt_id: int | None, accusation: str | None, claims: str | None
) -> None:
    if study.row.replays and _waiting(study) < _MOST_WAITING_OF_SUSPECTS:
        proved = study.blobs.put(pack_discoveries(problems.stored_episodes(study)))
        exact = exactness.is_exact(study.facts)
        question = Replaying(proved=proved, disputed=claims, exact=exact, accusation=accusation)
        _add(study, question, attempt_id)


def _add(
    study: Study, question: Learning | Scouting | Replaying, attempt_id: int | None,
    seeds: tuple[int, int] | None = None,
) -> None:  # fmt: skip
    seed = derive_seed(study.row.secret, "audit's own", attempt_id or study.row.env_steps)
    task = AuditTask(question=question, seed=seed, assigned_seeds=seeds)
    study.add_unit(task, claimed_by=attempt_id)


def _has_time(study: Study) -> bool:
    return study.workspace.clock() >= study.row.audits_after and _waiting(study) < _MOST_WAITING


def _charge(study: Study, unit: Row[Any]) -> None:
    now = study.workspace.clock()
    began = select(func.max(attempts.c.started_at)).filter_by(unit_id=unit.id)
    seconds = now - (study.connection.scalar(began) or now)
    since = max(study.row.audits_after, now - seconds - _SAVED_UP_SECONDS)
    study.update(audits_after=since + seconds / _SHARE)


def _waiting(study: Study) -> int:
    own = select(func.count()).select_from(units).filter_by(study_id=study.id, shared=False)
    query = own.where(units.c.state.in_(["waiting", "running"]), units.c.kind == "audit")
    return study.connection.execute(query).scalar_one()


def _latest(count: int) -> Any:
    return units.c.id > select(func.max(units.c.id) - count).correlate(None).scalar_subquery()


def _recent_audits(study: Study) -> list[dict[str, Any]]:
    query = select(units.c.task, units.c.study_id).where(_latest(_UNITS_BETWEEN_DOUBTS))
    rows = study.connection.execute(query.filter_by(kind="audit"))
    return [task for task, study_id in rows if study_id == study.id]


def _fails_for_all(study: Study, account: int) -> bool:
    """An environment may replay on the server, and yet depend on something that only it has."""
    claimants = units.join(attempts, attempts.c.id == units.c.claimed_by).join(
        hosts, hosts.c.id == attempts.c.host_id
    )
    query = select(hosts.c.account_id, units.c.study_id, units.c.manifest).select_from(claimants)
    query = query.where(_latest(_RECENT_UNITS), units.c.kind.in_(["verify", "confirm"]))
    others = [
        (other, any(manifest.get("objections", [manifest.get("objection")])))
        for other, study_id, manifest in study.connection.execute(query)
        if study_id == study.id and manifest and other not in (account, None)
    ]
    if len(dict(others)) < 2 or not all(failed for _, failed in others):
        return False
    study.notify(
        "replay elsewhere",
        f"No host's discoveries replay here, so {study.settings.env} seems to depend on the "
        "computer that runs it. That is the study's fault, and is not held against the hosts.",
    )
    return True
