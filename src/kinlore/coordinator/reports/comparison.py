"""Curves and final scores across studies, grouped over seeds."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from kinlore.config.record import Record
from kinlore.coordinator.reports import curves, labels
from kinlore.coordinator.reports.curves import Axes, Estimate
from kinlore.coordinator.reports.status import state_of
from kinlore.coordinator.store import agent_store, problems
from kinlore.coordinator.store.study import Study
from kinlore.population.statistics import difference_interval, with_zero_success

_SEED_IN_NAME = re.compile(r"-s\d+(?=(-[0-9a-f]{6})?$)")
_OF_ENVIRONMENT = {
    "env",
    "env_kwargs",
    "wrappers",
    "atari",
    "max_episode_steps",
    "objective",
    "problems",
}


class StudyResult(Record):
    id: int
    name: str
    seed: int
    state: str
    env_steps: int
    seconds: float
    agent: str | None  # The best.
    scores: dict[str, float]  # Of that agent, or of a design study's solutions.
    curve: curves.Curve  # By generation.
    curve_runs_high: bool  # Whether it was stored with the scores that won the rankings.
    versions: dict[str, str]
    older_environment: str | None


class Group(Record):
    """Studies that differ only in their seed."""

    name: str
    label: str  # `settings` as text, with the name where they do not tell groups apart.
    settings: dict[str, object]  # Those in which the groups of its environment differ.
    env: str
    older_environment: str | None  # Says so, if its scores may not be of today's.
    problem: int  # Groups with the same have one environment and objective, so can be ranked.
    objective: str
    minimize: bool
    seeds: int  # How many of its studies count for `scores`, `env_steps` and `seconds`.
    finished: bool  # Whether those are done.
    env_steps: int
    seconds: float
    scores: dict[str, Estimate]
    rank: int | None = None  # By the objective, among the finished groups of its problem.
    gap: Estimate | None = None  # Its objective minus that of the first.
    problem_count: int | None  # A design study's.
    metrics: tuple[str, ...]  # That it has a curve of.
    plotted: str  # The metric of `curve`.
    curve: tuple[tuple[int | float, Estimate], ...]
    studies: tuple[StudyResult, ...]

    @property
    def counted(self) -> list[StudyResult]:
        return _counted(self.studies)


def compare(
    studies: Iterable[Study], axes: Axes = curves.USUAL, screen: labels.Screen = labels.in_full
) -> list[Group]:
    """`screen` gives the settings that labels may show."""
    members: dict[tuple[str, int], list[Study]] = {}
    repeats, configurations = Counter[tuple[str, int]](), {}
    for study in studies:
        configurations[study.id] = configuration = labels.configuration(study)
        key = json.dumps(configuration, sort_keys=True)
        # A second run of one seed is no new evidence, so it starts a group of its own.
        repeats[key, study.settings.seed] += 1
        members.setdefault((key, repeats[key, study.settings.seed]), []).append(study)
    firsts = [same[0] for same in members.values()]
    names = list(map(_name, members.values()))
    differing = labels.differences(firsts, [configurations[s.id] for s in firsts], screen)
    texts = labels.as_text(differing, names, [study.settings.env for study in firsts])
    problem_keys = [_problem(study, configurations[study.id]) for study in firsts]
    everyone = [study for same in members.values() for study in same]
    histories = {study.id: curves.read_history(study, axes.most_points) for study in everyone}
    of_env: dict[str, list[curves.History]] = {}
    for study in everyone:
        of_env.setdefault(study.settings.env, []).append(histories[study.id])
    plotted = {env: axes.metric or curves.usual_metric(own) for env, own in of_env.items()}
    return ranked([
        _group(same, [histories[study.id] for study in same],
               axes._replace(metric=plotted[same[0].settings.env]), name=names[n], label=texts[n],
               settings=differing[n], problem=problem_keys.index(problem_keys[n]))
        for n, same in enumerate(members.values())
    ])  # fmt: skip


def ranked(groups: Sequence[Group]) -> list[Group]:
    """Give each group that has a rival its `rank` and `gap`."""

    def rivals(group: Group) -> list[Group]:
        same = (other for other in groups if other.problem == group.problem)
        scored = [other for other in same if other.finished and other.objective in other.scores]
        sign = 1 if group.minimize else -1
        return sorted(scored, key=lambda other: sign * other.scores[other.objective].mean)

    def place(group: Group) -> dict[str, object]:
        order = rivals(group)
        rank = next((n for n, other in enumerate(order, 1) if other is group), None)
        if rank is None or len(order) == 1:
            return {"rank": None, "gap": None}
        own, best = (each.scores[group.objective] for each in (group, order[0]))
        interval = difference_interval(own.mean, own.interval, best.mean, best.interval)
        gap = Estimate(mean=own.mean - best.mean, interval=interval)
        return {"rank": rank, "gap": gap if rank > 1 else None}

    return [group.model_copy(update=place(group)) for group in groups]


def without_seed(name: str) -> str:
    return _SEED_IN_NAME.sub("", name)


def _name(studies: Sequence[Study]) -> str:
    stems = dict.fromkeys(without_seed(study.name) for study in studies)
    return studies[0].name if len(studies) == 1 else ", ".join(stems)


def _problem(study: Study, configuration: dict[str, object]) -> object:
    population = study.settings.population
    made = {k: v for k, v in configuration.items() if k.partition(".")[0] in _OF_ENVIRONMENT}
    return made, configuration[labels.ENVIRONMENT], population.metric, population.minimize


def _counted(studies: Sequence[StudyResult]) -> list[StudyResult]:
    """An unfinished study would drag the final score down, so it counts only if none is done."""
    done = [study for study in studies if study.state == "done"]
    return done or [study for study in studies if study.scores] or list(studies)


def _group(
    studies: Sequence[Study], histories: Sequence[curves.History], axes: Axes, **told: object
) -> Group:
    metrics = curves.metrics_of(histories)
    results = [
        _result(study, history, curves.curve_of(history, axes) if axes.metric in metrics else ())
        for study, history in zip(studies, histories, strict=True)
    ]
    counted, settings = _counted(results), studies[0].settings
    scores = with_zero_success([study.scores for study in counted if study.scores])
    return Group(
        env=settings.env,
        older_environment=results[0].older_environment,
        objective=settings.population.metric,
        minimize=settings.population.minimize,
        seeds=len(counted),
        finished=counted[0].state == "done",
        env_steps=round(fmean(study.env_steps for study in counted)),
        seconds=round(fmean(study.seconds for study in counted), 2),
        scores={metric: curves.estimate(metric, values) for metric, values in scores.items()},
        problem_count=next((h[-1].scalars.get("problems/total") for h in histories if h), None),
        metrics=metrics,
        plotted=axes.metric,
        curve=curves.mean_curve([(s.curve, s.state == "done") for s in results], axes),
        studies=tuple(results),
        **told,
    )


def _result(study: Study, history: curves.History, curve: curves.Curve) -> StudyResult:
    best = agent_store.best(study)
    return StudyResult(
        id=study.id,
        name=study.name,
        seed=study.settings.seed,
        state=state_of(study),
        env_steps=study.row.env_steps,
        seconds=round(study.row.seconds, 2),
        agent=best.name if best else None,
        scores=best.scores if best else curves.design_scores(history),
        curve=curve,
        curve_runs_high=any(g.best_agent and "ranking/return" not in g.scalars for g in history),
        versions=study.row.versions,
        older_environment=problems.caveat(study),
    )
