"""Resume a study that began when its request was read differently, with what it stored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Row, select

from kinlore.api.warm_start import WarmStart
from kinlore.config.environment import EnvFacts
from kinlore.config.keys import flatten
from kinlore.config.request import Request
from kinlore.config.resolve import ADJUSTABLE, check, default_name, identity, resolve
from kinlore.config.settings import Settings
from kinlore.config.values import untagged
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
) -> tuple[Probe, dict[str, Any]]:  # fmt: skip
    """Return a request's probe and identity: a stored study's, if the request resumes that.

    So a study keeps the defaults of its trial, and its name when a release changes a default.
    """
    departures = identity(given, probe.facts)
    if path is None or not problem.same:
        return probe, departures
    with Workspace(path) as workspace, workspace.database.reading() as connection:
        rows = connection.execute(select(studies).where(studies.c.id.in_(problem.same))).all()
    stem = default_name(label, check(given).seed, {}).rpartition("-")[0]
    for row in rows:
        if row.name == name or (name is None and row.name.rpartition("-")[0] == stem):
            begun = probe.having(EnvFacts.model_validate(row.facts).trial)
            own = _identity_beside(row, given, begun.facts)
            if name or own == row.identity:
                return begun, own
            if departures == row.identity:  # It restates a default that this study did not have.
                departures = departures | own
    return probe, departures


def _identity_beside(row: Row[Any], given: dict[str, Any], facts: EnvFacts) -> dict[str, Any]:
    """Return the given settings that depart from the defaults that a stored study had."""
    stored = flatten(Settings(**row.settings).plain())
    asked = flatten(resolve(given, facts).plain())
    if row.served and "population.size" not in identity(given, facts):  # Its server may widen it.
        stored["population.size"] = asked["population.size"]
    return {
        key: untagged(asked[key])
        for key in sorted(given)
        if key not in ADJUSTABLE and (key in row.identity or stored.get(key, ...) != asked[key])
    }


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
