"""What follows when work that was accepted turns out to be false, or its account is barred."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import Row, select

from kinlore.coordinator.store import accounts, host_store
from kinlore.coordinator.store.schema import attempts, hosts
from kinlore.coordinator.store.study import Study
from kinlore.envs.registry import backend_of


def note_objection(study: Study, attempt_id: int, objection: str) -> None:
    """Floats, snapshots and other versions can differ honestly, so those count against nobody."""
    attempt = study.connection.execute(select(attempts).filter_by(id=attempt_id)).one()
    host, facts = host_store.by_id(study.connection, attempt.host_id), study.facts
    if host is None or host.account_id is None or attempt.state != "done":
        return
    package, _, version = facts.version.partition(" ")
    theirs = host_store.read_profile(host.profile).packages.get(package, version)
    if theirs != version:
        study.notify(
            f"version {theirs}",
            f"A host's discoveries did not replay. It has {package} {theirs} and the study has "
            f"{version}, so that is not held against it.",
        )
    integer = all(np.dtype(leaf.dtype).kind != "f" for leaf in (*facts.parts, facts.action))
    if theirs == version and integer and backend_of(facts).exact_snapshots:
        why = f"A discovery was false: {objection}."
        _take_back(study, attempt, "failed", "host", "false_result", why)
        host_store.update(study.connection, host.id, failed=host.failed + 1)
        what = f"attempt {attempt.id}. {why}"
        accounts.strike(study.connection, host.account_id, what, study.workspace.clock())


def drop_barred(study: Study, finished: Sequence[Row[Any]]) -> list[Row[Any]]:
    """Return the units, less those of barred hosts and the slices that went on from those."""
    if not any(unit.shared for unit in finished):
        return list(finished)
    query = host_store.WITH_STANDING.with_only_columns(hosts.c.id).where(
        hosts.c.banned | (study.workspace.clock() < host_store.BARRED_UNTIL)
    )
    barred, spoiled, kept = set(study.connection.scalars(query)), set[str](), []
    for unit in finished:
        agents = {spec["name"] for spec in unit.task.get("agents", ())}
        attempt = None
        if barred and unit.shared:
            attempt = study.connection.execute(select(attempts).filter_by(id=unit.done_by)).one()
        if attempt and attempt.host_id in barred:
            why = "Its result was dropped unverified, since the host was barred."
            _take_back(study, attempt, "interrupted", "none", "interrupted", why)
        elif not agents & spoiled:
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


def _take_back(
    study: Study, attempt: Row[Any], state: str, blame: str, cause: str, message: str
) -> None:
    ending = {"state": state, "blame": blame, "cause": cause, "message": message, "credit": 0}
    study.connection.execute(attempts.update().filter_by(id=attempt.id).values(ending))
    less = {"credit": hosts.c.credit - attempt.credit, "done": hosts.c.done - 1}
    study.connection.execute(hosts.update().filter_by(id=attempt.host_id).values(less))
