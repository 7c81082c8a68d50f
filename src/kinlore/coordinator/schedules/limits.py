"""End a study at `stop_at`, and fit its rounds into `max_seconds`.

`Study.count_time` ends a study whose time is up, since every engine comes through it.
"""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, Literal

from sqlalchemy import Row

from kinlore.config.defaults import from_other_settings
from kinlore.config.settings import MAX_ENV_STEPS, MAX_GENERATIONS, Settings
from kinlore.coordinator.schedules import budget
from kinlore.coordinator.store import agent_store, corpus_store, design_store
from kinlore.coordinator.store.study import Study

Limit = Literal["env_steps", "stop_at", "max_seconds", "solved"]
_Kind = Literal["learn", "scout"]

_STANDARD_ERRORS, _FEWEST_EPISODES = 2, 2
_ROOM = 8  # Times the steps that are spent or promised.
_FIRST_SHARE = 0.25  # Of the time left, for each of the first learning and the first ranking.
_TIME_SHARE = 0.7  # Of the time left, for one generation. Its speed is only an estimate.


def ended_by(study: Study) -> Limit | None:
    if study.row.state != "done":
        return None
    if (problems := design_store.counts(study)) and not design_store.open_problems(study):
        return "solved" if problems.solved == problems.total else "stop_at"
    if study.is_out_of_time:
        return "max_seconds"
    if problems:
        return "env_steps"
    return "env_steps" if study.settings.stop_at is None or is_spent(study) else "stop_at"


def is_spent(study: Study) -> bool:
    settings, row = study.settings, study.row
    if not row.generation and not settings.only_scouts:
        return False  # However small the budget, a study ends with an agent.
    if row.asynchronous:
        is_ranked = not agent_store.of_generation(study, study.open_generation)
        return is_ranked and steps_left(study) == 0
    return row.generation >= settings.population.generations or row.env_steps >= settings.env_steps


def steps_left(study: Study, promised: int = 0) -> int:
    """Return 0 once they would not make a unit."""
    settings = study.settings
    left = settings.env_steps - study.row.env_steps - promised
    return left if left >= (1 if settings.only_scouts else settings.learner.num_envs) else 0


def is_last_generation(study: Study) -> bool:
    if study.row.asynchronous:
        return not (
            steps_left(study) or agent_store.of_generation(study, study.open_generation + 1)
        )
    return study.open_generation >= study.settings.population.generations


def seems_reached(study: Study) -> bool:
    """Say whether the latest score is at `stop_at`. A discovery's was proved by replay."""
    settings, best = study.settings, agent_store.best(study)
    if settings.stop_at is None:
        return False
    if settings.only_scouts:
        score = corpus_store.summary(study)[1]
    else:
        score = best.scores.get(settings.population.metric) if best else None
    return score is not None and confirms(settings, [score])


def is_confirmation(study: Study, unit: Row[Any]) -> bool:
    scores = unit.manifest.get("episodes", {}).get(study.settings.population.metric, ())
    return confirms(study.settings, scores)


def confirms(settings: Settings, scores: Sequence[float]) -> bool:
    """Say whether their mean is past `stop_at` by more than luck explains."""
    if settings.stop_at is None or not scores or not all(map(math.isfinite, scores)):
        return False
    error = stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else 0.0
    mean, sign = fmean(scores), -1 if settings.population.minimize else 1
    lead = sign * (mean - settings.stop_at) - _STANDARD_ERRORS * error
    return lead >= -1e-6 * abs(settings.stop_at)  # Rewards may have been summed in float32.


def has_open_budget(study: Study) -> bool:
    return bool(study.settings.open_budget and study.settings.max_seconds)


def extend_budget(study: Study, promised: int = 0) -> None:
    """With `open_budget`, double the budget before it can hold anything back."""
    settings, row = study.settings, study.row
    if not has_open_budget(study):
        return
    if row.asynchronous:
        if (row.env_steps + promised) * _ROOM > settings.env_steps:
            _set_budget(study, 2 * settings.env_steps, 2 * settings.population.generations)
    elif is_last_generation(study) or row.env_steps >= settings.env_steps:
        more = from_other_settings(settings, study.facts)["population.generations"]
        _set_budget(study, 2 * settings.env_steps, study.open_generation + more)


def agent_steps(study: Study) -> int:
    """Return each agent's steps in the next generation."""
    settings, row = study.settings, study.row
    wanted = budget.generation_steps(settings, row.env_steps, row.generation)
    most = settings.learner.rollout_size * settings.population.size  # While none has been timed.
    most = min(most, _steps_in_time(study, "scout", _FIRST_SHARE) or most)
    steps = fitting_steps(study, wanted, "learn", untimed=most)
    return budget.agent_steps(study.settings, row.env_steps, row.generation, steps)


def fitting_steps(study: Study, wanted: int, kind: _Kind, untimed: int) -> int:
    """Cut a round's steps to the time left. `untimed` is the most while the speed is unknown."""
    settings = study.settings
    if settings.max_seconds is None:
        return wanted
    share = _TIME_SHARE * (settings.corpus.scout_share if kind == "scout" else 1)
    most = _steps_in_time(study, kind, share) or untimed
    ends_generation = kind == "learn" or settings.only_scouts
    if most < wanted and ends_generation:  # It no longer takes the rest, so another must follow.
        _set_budget(study, settings.env_steps, study.open_generation + 1)
    return min(wanted, most)


def fitting_episodes(study: Study, wanted: int, length: float) -> int:
    """A study cannot end before its first ranking, so that must fit the time too."""
    if study.row.generation or (steps := _steps_in_time(study, "scout", _FIRST_SHARE)) is None:
        return wanted
    plays = study.settings.population.size + 2  # The merged agent's, and the winner's second.
    return min(wanted, max(_FEWEST_EPISODES, int(steps / length / plays)))


def has_time_to_scout(study: Study) -> bool:
    """Before the first generation, scouting gets its share of the time, as it does of the steps."""
    return bool(study.row.generation) or is_in_scouts_share(study)


def is_in_scouts_share(study: Study, part: float = 1) -> bool:
    share, limit = study.settings.corpus.scout_share, study.settings.max_seconds or math.inf
    return study.row.seconds < part * share * limit


def _steps_in_time(study: Study, kind: _Kind, share: float) -> int | None:
    """Return how many fit a share of the time left, if there is a limit and some were timed."""
    row, limit = study.row, study.settings.max_seconds
    spent = {name: sum(phases.values()) for name, phases in row.time_spent.items()}
    taken = row.scout_steps if kind == "scout" else row.env_steps - row.scout_steps
    seconds = spent.get(kind, 0) + spent.get("verify" if kind == "scout" else "evaluate", 0)
    if limit is None or not (taken and seconds and row.seconds):
        return None
    units_at_once = sum(spent.values()) / row.seconds
    return max(1, int(taken / seconds * units_at_once * share * (limit - row.seconds)))


def _set_budget(study: Study, env_steps: int, least_generations: int) -> None:
    settings = study.settings
    generations = min(max(settings.population.generations, least_generations), MAX_GENERATIONS)
    population = settings.population.model_copy(update={"generations": generations})
    update = {"env_steps": min(env_steps, MAX_ENV_STEPS), "population": population}
    study.update(settings=settings.model_copy(update=update).plain())
