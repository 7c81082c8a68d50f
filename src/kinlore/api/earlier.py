"""Resume a study that began when its request was read differently, with what it stored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import select

from kinlore.api.warm_start import WarmStart
from kinlore.config.environment import EnvFacts
from kinlore.config.request import Request
from kinlore.config.resolve import check, default_name, identity
from kinlore.coordinator.dispatch.submission import Problem
from kinlore.coordinator.store.schema import studies
from kinlore.coordinator.store.workspace import Workspace
from kinlore.units.runners.probe import Probe

_SCALING = "learner.scale_rewards"


def given_for(
    request: Request, path: Path | None, name: str | None, seeds: Sequence[int],
    founder: WarmStart | None,
) -> dict[str, Any]:  # fmt: skip
    """Return a request's dotted settings, with those of the agent that it starts from."""
    given, earlier = request.given, request.earlier
    if earlier is not None:
        began = founder.settings(earlier) if founder else earlier
        if path and Workspace.exists(path) and _is_stored(began, request.label, path, name, seeds):
            return began
        if founder and _SCALING not in earlier:  # The file is silent, so the agent decides.
            given = {key: value for key, value in given.items() if key != _SCALING}
    return founder.settings(given) if founder else given


def as_begun(
    probe: Probe, given: dict[str, Any], label: str, name: str | None, problem: Problem,
    path: Path | None,
) -> Probe:  # fmt: skip
    """Give a request that resumes a study the trial, and so the defaults, that it began with."""
    if path is None or not problem.same:
        return probe
    with Workspace(path) as workspace, workspace.database.reading() as connection:
        rows = connection.execute(select(studies).where(studies.c.id.in_(problem.same))).all()
    stem = default_name(label, check(given).seed, {}).rpartition("-")[0]
    for row in rows:
        begun = probe.having(EnvFacts.model_validate(row.facts).trial)
        if row.name == name or (
            name is None
            and row.name.rpartition("-")[0] == stem
            and _fixed(row.identity) == _fixed(identity(given, begun.facts))
        ):
            return begun
    return probe


def _is_stored(
    given: dict[str, Any], label: str, path: Path, name: str | None, seeds: Sequence[int]
) -> bool:
    with Workspace(path) as workspace, workspace.database.reading() as connection:
        own = studies.c.settings["env"].as_string() == given.get("env")
        rows = connection.execute(select(studies).where(own)).all()
    for row in rows:
        seed = row.settings["seed"] if row.settings["seed"] in seeds else check(given).seed
        departures = identity(given | {"seed": seed}, EnvFacts.model_validate(row.facts))
        origin = {"--from": row.start["blob"]} if row.start else {}
        named = f"{name}-s{seed}" if name and seeds else name
        is_named = row.name == (named or default_name(label, seed, departures | origin))
        if is_named and _fixed(row.identity) == _fixed(departures):
            return True
    return False


def _fixed(departures: dict[str, Any]) -> dict[str, Any]:
    """A served study's population may grow."""
    return {key: value for key, value in departures.items() if key != "population.size"}
