"""Score a generation's agents, name the best, and record the generation."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from sqlalchemy import select

from kinlore.base.errors import WorkError
from kinlore.base.seeds import EVALUATION, RANKING, consecutive_seeds
from kinlore.coordinator.schedules import budget, limits, merging
from kinlore.coordinator.store import agent_store, corpus_store
from kinlore.coordinator.store.agent_store import AgentRow
from kinlore.coordinator.store.schema import generations, units
from kinlore.coordinator.store.study import Study
from kinlore.population.pbt.selection import fitness
from kinlore.units.kinds.evaluate import EvaluateTask

_FEWEST_TO_CONFIRM = 16
_RIVALS = 3
_RANKING_PHASES = ("screen", "evaluate")


def plan_evaluations(study: Study, *, only_merged: bool = False) -> None:
    """All play the same new seeds, and so does the best so far: its luck must not last."""
    population = study.settings.population
    last = study.open_generation >= population.generations
    count_episodes = _final_episodes if last and not budget.is_alone(study.settings) else _episodes
    episodes = count_episodes(study, study.open_generation)
    seeds = _seeds(study, RANKING, episodes, study.open_generation)
    contenders = _contenders(study)
    if only_merged:  # It plays what its siblings did, even if the budget has changed since.
        contenders = [agent_store.of_generation(study, study.open_generation)[-1]]
        seeds = _last_evaluation(study)[1]
    elif len(contenders) == 1:  # It wins without playing, and its fresh score is its ranking.
        return
    # A twin's step costs about the same for several agents, and the longest episode sets the pace.
    together = study.facts.twin and not study.settings.learner.network.encoder
    count = math.ceil(len(contenders) / (max(population.group_size, _RIVALS) if together else 1))
    for first in range(count):
        _add_evaluation(study, contenders[first::count], seeds)


def plan_fresh_score(study: Study) -> None:
    """The score that won a ranking flatters the winner, so the reported one is taken afresh."""
    generation, contenders = study.open_generation, _contenders(study)
    if len(contenders) > 1:
        _check_metric(study, contenders)
    seeds = _seeds(study, EVALUATION, _episodes(study, generation), generation)
    if generation >= study.settings.population.generations:
        seeds = _final_seeds(study, generation)
    _add_evaluation(study, [_winner(study, contenders)], seeds)


def plan_final_score(study: Study) -> None:
    """A generation that was known to be the last has taken it already."""
    if best := agent_store.best(study):
        seeds = _final_seeds(study, study.row.generation)
        if _last_evaluation(study) != (best.name, seeds):
            _add_evaluation(study, [best], seeds)


def plan_confirmation(study: Study) -> None:
    """The score that reached `stop_at` may have been lucky, so the best agent plays more."""
    generation = study.row.generation
    count = max(_final_episodes(study, generation), _FEWEST_TO_CONFIRM)
    seeds = _seeds(study, EVALUATION, count, f"confirm {generation}")
    _add_evaluation(study, [agent_store.find(study, None)], seeds)


def record_scores(study: Study, agent: str, episodes: Mapping[str, Sequence[float]]) -> None:
    scores = {name: fmean(values) for name, values in episodes.items()}
    if study.row.phase not in _RANKING_PHASES:
        ranked = agent_store.find(study, agent).ranking or scores
        agent_store.update(study, agent, scores=scores, ranking=ranked)
    elif (best := agent_store.best(study)) and best.name == agent:  # It keeps its fresh scores.
        agent_store.update(study, agent, ranking=scores)
    else:
        agent_store.update(study, agent, ranking=scores, scores=scores)


def close_generation(study: Study) -> None:
    corpus_store.trim(study)
    count, best_return = corpus_store.summary(study)
    scalars = {"corpus/discoveries": count} | ({"corpus/best_return": best_return} if count else {})
    best = None
    if living := agent_store.of_generation(study, study.open_generation):
        if len(_contenders(study)) == 1:
            _check_metric(study, living)
        merging.credit_best_sibling(study)
        best = _winner(study, _contenders(study))
        scalars |= _means("best", [best.scores]) | _means("ranking", [best.ranking])
        scalars |= _means("population", [agent.ranking for agent in living])
        scalars |= _means("learn", [agent.metrics for agent in living])
        scalars |= _means("hyperparameters", [best.hyperparameters])
    study.connection.execute(
        generations.insert().values(
            study_id=study.id,
            number=study.open_generation,
            env_steps=study.row.env_steps,
            seconds=study.row.seconds,
            closed_at=study.workspace.clock(),
            best_agent=best.name if best else None,
            scalars=scalars,
        )
    )
    study.update(generation=study.open_generation, best_agent_id=best.id if best else None)


def _winner(study: Study, contenders: Sequence[AgentRow]) -> AgentRow:
    """The first of equals wins, so an older best must beat the living outright."""
    if len(contenders) == 1:
        return contenders[0]
    return max(contenders, key=lambda agent: fitness(agent.ranking, study.settings.population))


def _last_evaluation(study: Study) -> tuple[str, range]:
    """Return the agent and the seeds of the newest `evaluate` unit."""
    query = select(units.c.task).filter_by(study_id=study.id, kind="evaluate")
    task = study.connection.execute(query.order_by(units.c.id.desc()).limit(1)).scalar_one()
    return task["agent"], range(task["first_seed"], task["first_seed"] + task["episodes"])


def _final_seeds(study: Study, generation: int) -> range:
    return _seeds(study, EVALUATION, _final_episodes(study, generation), "final")


def _seeds(study: Study, within: range, count: int, occasion: int | str) -> range:
    """Hosts know a served study's seed, so they could otherwise train for its rankings."""
    secret = [study.row.secret] if study.row.secret else []
    return consecutive_seeds(within, count, study.settings.seed, occasion, *secret)


def _final_episodes(study: Study, generation: int) -> int:
    return budget.final_episodes(study.settings, _episodes(study, generation))


def _episodes(study: Study, generation: int) -> int:
    learned = [agent.metrics for agent in agent_store.of_generation(study, generation)]
    length = _means("learn", learned).get("learn/length", study.settings.max_episode_steps)
    return limits.fitting_episodes(study, budget.ranking_episodes(study.settings, length), length)


def _contenders(study: Study) -> list[AgentRow]:
    best = agent_store.best(study)
    if study.row.start and not study.row.generation:  # What a study starts from must be beaten too.
        best = agent_store.find(study, agent_store.FOUNDER)
    return [*agent_store.of_generation(study, study.open_generation), *([best] if best else [])]


def _add_evaluation(study: Study, agents: Sequence[AgentRow], seeds: range) -> None:
    agent, *rivals = agents
    study.add_unit(
        EvaluateTask(
            agent=agent.name,
            checkpoint=agent.checkpoint,
            first_seed=seeds.start,
            episodes=len(seeds),
            rivals={rival.name: rival.checkpoint for rival in rivals},
        )
    )


def _check_metric(study: Study, agents: Sequence[AgentRow]) -> None:
    reported = {name for agent in agents for name in agent.ranking}
    metric = study.settings.population.metric
    if metric not in reported:
        key = "is_success" if metric == "success" else metric
        raise WorkError(
            f"population.metric is '{metric}', but no episode ended with info['{key}']. "
            f"The episodes gave: {', '.join(sorted(reported))}.",
            "env_error",
        )
    for key in study.settings.info_keys:
        if key not in reported:
            study.notify(f"info:{key}", f"info_keys has '{key}', but no episode's last info did.")


def _means(prefix: str, records: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for record in records for name in record)
    return {f"{prefix}/{name}": fmean(r[name] for r in records if name in r) for name in names}
