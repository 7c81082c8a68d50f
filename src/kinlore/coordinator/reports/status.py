"""What a study has done so far, as records that print as JSON."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from sqlalchemy import func, select

from kinlore.config.record import Record
from kinlore.coordinator.reports.host_status import FleetStatus, read_fleet
from kinlore.coordinator.reports.model_status import ModelStatus, read_models
from kinlore.coordinator.schedules import limits
from kinlore.coordinator.store import agent_store, corpus_store, design_store, problems
from kinlore.coordinator.store.agent_store import AgentRow
from kinlore.coordinator.store.schema import attempts, generations, notices, units
from kinlore.coordinator.store.study import Study


class AgentStatus(Record):
    agent: str
    mean_return: float
    success_rate: float | None
    scores: dict[str, float]
    parents: tuple[str, ...]
    steps_lived: int
    hyperparameters: dict[str, float]


class CorpusStatus(Record):
    discoveries: int
    best_return: float | None


class UnitCounts(Record):
    waiting: int = 0
    running: int = 0
    done: int = 0
    failed: int = 0  # With its study.
    stopped: int = 0  # Given up, while its study went on.
    missed: int = 0  # Called off.


class A3CStatus(Record):
    """Means over the agents of the last generation."""

    processes: float
    updates_per_second: float
    staleness: float  # Updates by other processes between a copy of the weights and its gradient.


class Status(Record):
    name: str
    state: str
    env: str
    seed: int
    tags: tuple[str, ...]
    generation: int
    generations: int
    env_steps: int
    budget: int
    stop_at: float | None
    max_seconds: float | None
    ended_by: limits.Limit | None
    scout_steps: int
    replay_steps: int
    eval_steps: int
    late_steps: int
    seconds: float
    time_spent: dict[str, dict[str, float]]  # The units' own seconds, by kind and phase.
    device: str | None
    a3c: A3CStatus | None
    best: AgentStatus | None
    population: tuple[AgentStatus, ...]
    models: tuple[ModelStatus, ...]  # Of a supervised study.
    corpus: CorpusStatus
    problems: design_store.ProblemCounts | None  # Of a design study.
    units: UnitCounts
    served: bool
    fleet: FleetStatus
    warnings: tuple[str, ...]
    older_environment: str | None  # Says so, if its scores may not be of today's.
    error: str | None


class GenerationRecord(Record):
    number: int
    env_steps: int
    seconds: float
    closed_at: float
    best_agent: str | None
    scalars: dict[str, float]


def state_of(study: Study) -> str:
    return "paused" if study.row.state == "running" and _is_abandoned(study) else study.row.state


def _is_abandoned(study: Study) -> bool:
    """Its process is gone, perhaps without the time to say so."""
    return not study.row.served and not study.workspace.is_held(study.name)


def read_status(study: Study, most_agents: int | None = None) -> Status:
    row, connection, settings = study.row, study.connection, study.settings
    by_state = (
        select(units.c.state, func.count()).filter_by(study_id=study.id).group_by(units.c.state)
    )
    counts: dict[str, Any] = {state: count for state, count in connection.execute(by_state)}  # noqa: C416
    state = state_of(study)
    if state != "done" and _is_abandoned(study):
        counts["waiting"] = counts.get("waiting", 0) + counts.pop("running", 0)
    discoveries, best_return = corpus_store.summary(study)
    best = agent_store.best(study)
    living = [agent for agent in agent_store.of_generation(study, row.generation) if agent.scores]
    warnings = select(notices.c.text).filter_by(study_id=study.id).order_by(notices.c.id)
    return Status(
        name=study.name,
        state=state,
        env=settings.env,
        seed=settings.seed,
        tags=row.tags,
        generation=row.generation,
        generations=max(settings.population.generations, row.generation),
        env_steps=row.env_steps,
        budget=settings.env_steps,
        stop_at=settings.stop_at,
        max_seconds=settings.max_seconds,
        ended_by=limits.ended_by(study),
        scout_steps=row.scout_steps,
        replay_steps=row.replay_steps,
        eval_steps=row.eval_steps,
        late_steps=row.late_steps,
        seconds=round(row.seconds, 2),
        time_spent=row.time_spent,
        device=row.device,
        a3c=_a3c_status(living),
        best=_agent_status(study, best) if best else None,
        population=tuple(_agent_status(study, agent) for agent in living[:most_agents]),
        models=tuple(read_models(study)),
        corpus=CorpusStatus(discoveries=discoveries, best_return=best_return),
        problems=design_store.counts(study),
        units=UnitCounts(**counts),
        served=row.served,
        fleet=read_fleet(study),
        warnings=tuple(connection.scalars(warnings)),
        older_environment=problems.caveat(study),
        error=row.error,
    )


def read_generations(study: Study, after: int = 0) -> list[GenerationRecord]:
    columns = [generations.c[name] for name in GenerationRecord.model_fields]
    query = select(*columns).where(generations.c.study_id == study.id, generations.c.number > after)
    rows = study.connection.execute(query.order_by(generations.c.number)).mappings()
    return [GenerationRecord.model_validate(dict(row)) for row in rows]


def steps_under_way(study: Study) -> int:
    """Return the steps that running attempts have taken, which `env_steps` does not count yet."""
    query = select(func.sum(attempts.c.env_steps)).join(units)
    running = query.where(
        attempts.c.state == "running", units.c.study_id == study.id, units.c.state == "running"
    )
    return study.connection.scalar(running) or 0


def _agent_status(study: Study, agent: AgentRow) -> AgentStatus:
    return AgentStatus(
        agent=agent.name,
        mean_return=agent.scores["return"],
        success_rate=agent.scores.get("success"),
        scores=agent.scores,
        parents=tuple(agent_store.by_id(study, parent).name for parent in agent.parents),
        steps_lived=agent.steps_lived,
        hyperparameters=agent.hyperparameters,
    )


def _a3c_status(living: Sequence[AgentRow]) -> A3CStatus | None:
    names = {f"a3c/{name}" for name in A3CStatus.model_fields}
    measured = [agent.metrics for agent in living if names.issubset(agent.metrics or ())]
    if not measured:
        return None
    means = {name: fmean(m[f"a3c/{name}"] for m in measured) for name in A3CStatus.model_fields}
    return A3CStatus(**means)
