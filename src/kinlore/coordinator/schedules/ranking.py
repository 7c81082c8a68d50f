"""Score a generation's agents, name the best, and record the generation."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from kinlore.base.errors import WorkError
from kinlore.base.seeds import EVALUATION, RANKING, consecutive_seeds
from kinlore.coordinator.schedules import budget, limits, merging
from kinlore.coordinator.store import agent_store, corpus_store, evaluation_store
from kinlore.coordinator.store.agent_store import AgentRow
from kinlore.coordinator.store.evaluation_store import Evaluation
from kinlore.coordinator.store.schema import generations
from kinlore.coordinator.store.study import Study
from kinlore.population.pbt.selection import fitness
from kinlore.units.kinds.evaluate import EvaluateResult, EvaluateTask

_FEWEST_TO_CONFIRM = 16
_RIVALS = 3
_FINALISTS, _STANDARD_ERRORS = 2, 2
# A served ranking may take this share of a learner's unit, but must not hold up verifying.
_SHARE_OF_A_UNIT, _MOST_SECONDS = 0.5, 10
_FEWEST_EPISODES, _MOST_EPISODES = 8, 256


def plan_evaluations(study: Study) -> None:
    """All play the same new seeds, and so does the best so far: its luck must not last."""
    if len(contenders := _contenders(study)) > 1:  # Or its fresh score is its ranking.
        evaluation_store.begin_ranking(study, contenders)
        _add_evaluations(
            study, contenders, _seeds(study, RANKING, _heat(study), study.open_generation)
        )


def plan_second_heat(study: Study) -> None:
    """The merged agent catches up. Those whom the first heat left in doubt play as many again."""
    contenders, heats = _contenders(study), _first_heats(study)
    if not heats:
        return
    ranked = merging.best_first(study, [agent for agent in contenders if agent.id in heats])
    lead = heats[ranked[0].id]
    late = [agent for agent in contenders if agent.id not in heats]
    _add_evaluations(study, late, range(lead.first_seed, lead.first_seed + lead.episodes))
    close = [agent for agent in ranked if not _is_behind(study, heats[agent.id], lead)]
    if len(close) > 1:
        _add_evaluations(study, [*close[:_FINALISTS], *late], _second_seeds(study, lead.episodes))


def clearly_behind(study: Study) -> set[int]:
    """Return the agents whom the first heat of the open ranking put behind, beyond luck."""
    if not (heats := _first_heats(study)):
        return set()
    ranks = {agent: fitness(own.scores, study.settings.population) for agent, own in heats.items()}
    leader = max(ranks, key=ranks.__getitem__)
    return {
        agent
        for agent, own in heats.items()
        if ranks[agent] < ranks[leader] and _is_behind(study, own, heats[leader])
    }


def _first_heats(study: Study) -> dict[int, Evaluation]:
    return {
        agent.id: heat
        for agent in _contenders(study)
        for heat in evaluation_store.in_ranking(study, agent)
        if heat.first_seed != _second_seeds(study, heat.episodes).start
    }


def _is_behind(study: Study, own: Evaluation, lead: Evaluation) -> bool:
    population = study.settings.population
    gap = fitness(lead.scores, population)[0] - fitness(own.scores, population)[0]
    return gap >= _STANDARD_ERRORS * math.sqrt(lead.variance + own.variance)


def plan_fresh_score(study: Study) -> None:
    """The score that won a ranking flatters the winner, so the reported one is taken afresh."""
    generation, contenders = study.open_generation, _contenders(study)
    if len(contenders) > 1:
        _check_metric(study, contenders)
    seeds = _seeds(study, EVALUATION, _ranking_episodes(study), generation)
    if limits.is_last_generation(study):
        seeds = _final_seeds(study, generation)
    _add_evaluation(study, [_winner(study, contenders)], seeds)


def plan_final_score(study: Study) -> None:
    """A generation that was known to be the last has taken it already."""
    if best := agent_store.best(study):
        seeds = _final_seeds(study, study.row.generation)
        if not evaluation_store.has_played(study, best, seeds):
            _add_evaluation(study, [best], seeds)


def plan_confirmation(study: Study) -> None:
    """The score that reached `stop_at` may have been lucky, so the best agent plays more."""
    generation = study.row.generation
    count = max(_final_episodes(study, generation), _FEWEST_TO_CONFIRM)
    seeds = _seeds(study, EVALUATION, count, f"confirm {generation}")
    _add_evaluation(study, [agent_store.find(study, None)], seeds)


def record_scores(study: Study, task: EvaluateTask, result: EvaluateResult) -> None:
    """An agent's `ranking` is of the heat that all played, and a winner's `scores` are fresh."""
    seeds = range(task.first_seed, task.first_seed + task.episodes)
    for name, episodes in ({task.agent: result.episodes} | result.rivals).items():
        agent = agent_store.find(study, name)
        scores = evaluation_store.add(study, agent, seeds, episodes)
        if task.first_seed not in RANKING:
            agent_store.update(study, name, scores=scores, ranking=agent.ranking or scores)
        elif seeds != _second_seeds(study, task.episodes):
            shown = agent.scores if agent.id == study.row.best_agent_id else scores
            agent_store.update(study, name, ranking=scores, scores=shown)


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

    def standing(agent: AgentRow) -> tuple[int, tuple[float, float]]:
        played = evaluation_store.in_ranking(study, agent)
        scores = evaluation_store.pooled(played) or agent.ranking
        return max(len(played), 1), fitness(scores, study.settings.population)

    return max(contenders, key=standing)


def _heat(study: Study) -> int:
    """Return how many episodes all contenders play."""
    settings, generation = study.settings, study.open_generation
    if limits.is_last_generation(study) and not budget.is_alone(settings):
        return _final_episodes(study, generation)
    episodes = _ranking_episodes(study)
    return -(-episodes // 2) if _is_sized_by_time(study) else episodes


def _is_sized_by_time(study: Study) -> bool:
    return bool(study.row.asynchronous and not study.settings.population.eval_episodes)


def _ranking_episodes(study: Study) -> int:
    """A server plays as many as keep pace with learning: on a few, luck would pick the leader."""
    usual, best = _episodes(study, study.open_generation), agent_store.best(study)
    group = [a for a in agent_store.of_generation(study, study.open_generation) if a.slices]
    speed, spent = study.measures.of("learn").steps_per_second, study.seconds_at_work("evaluate")
    if not (_is_sized_by_time(study) and best and group and speed and spent):
        return usual
    unit_seconds = fmean(agent.slices[-1]["steps"] for agent in group) / speed
    steps = min(_SHARE_OF_A_UNIT * unit_seconds, _MOST_SECONDS) * study.row.eval_steps / spent
    plays = (len(group) + 1 + _FINALISTS) / 2 + 1  # Two heats of half, and the fresh score.
    length = max(best.scores["length"], _episode_length(study, study.open_generation))
    return min(max(int(steps / length / plays), min(usual, _FEWEST_EPISODES)), _MOST_EPISODES)


def _second_seeds(study: Study, count: int) -> range:
    return _seeds(study, RANKING, count, f"second {study.open_generation}")


def _final_seeds(study: Study, generation: int) -> range:
    return _seeds(study, EVALUATION, _final_episodes(study, generation), "final")


def _seeds(study: Study, within: range, count: int, occasion: int | str) -> range:
    """Hosts know a served study's seed, so they could otherwise train for its rankings."""
    secret = [study.row.secret] if study.row.secret else []
    return consecutive_seeds(within, count, study.settings.seed, occasion, *secret)


def _final_episodes(study: Study, generation: int) -> int:
    return budget.final_episodes(study.settings, _episodes(study, generation))


def _episode_length(study: Study, generation: int) -> float:
    learned = [agent.metrics for agent in agent_store.of_generation(study, generation)]
    return _means("learn", learned).get("learn/length", study.settings.max_episode_steps)


def _episodes(study: Study, generation: int) -> int:
    length = _episode_length(study, generation)
    wanted = budget.ranking_episodes(study.settings, length, twin=study.facts.twin)
    return limits.fitting_episodes(study, wanted, length)


def _contenders(study: Study) -> list[AgentRow]:
    best = agent_store.best(study)
    if study.row.start and not study.row.generation:  # What a study starts from must be beaten too.
        best = agent_store.find(study, agent_store.FOUNDER)
    return [*agent_store.of_generation(study, study.open_generation), *([best] if best else [])]


def _add_evaluations(study: Study, agents: Sequence[AgentRow], seeds: range) -> None:
    # A twin's step costs about the same for several agents, and the longest episode sets the pace.
    settings = study.settings
    together = study.facts.twin and not settings.learner.network.encoder
    each = max(settings.population.group_size, _RIVALS) if together else 1
    count = math.ceil(len(agents) / each)
    for first in range(count):
        _add_evaluation(study, agents[first::count], seeds)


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
