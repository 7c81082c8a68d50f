"""Choose what a host does for a served study, and for how long: most search, and a few learn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import func, select

from kinlore.coordinator.schedules import budget, exploration, learners, limits
from kinlore.coordinator.store import (
    agent_store,
    corpus_store,
    frontier_store,
    host_store,
    learner_store,
    unit_store,
)
from kinlore.coordinator.store.learner_store import Learner
from kinlore.coordinator.store.schema import frontiers, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.unit_store import Unit

MOST_SLICES = 16  # A learner goes no further than this ahead of the ranking.

# A unit lasts long enough to be worth its exchanges, and longer as its study ages or grows.
_SHORTEST_SECONDS, _SHORTEST_SILENT_SECONDS = 2.0, 120.0
_SHARE_OF_AGE = {"scout": 0.1, "learn": 0.02}
_SHARE_OF_TIME_LEFT = 0.25
_CROWD, _SECONDS_PER_SCOUT = 32, 0.2  # So a crowd brings about five results a second.
# A scout that could find only a few examples in its time ends when it has them instead, and may
# take this many times their usual steps.
_FEW_EXAMPLES, _STRETCH = 4, 4
_FIRST_EXAMPLES = 2
_FEWEST_SCOUT_STEPS, _FEWEST_SCOUT_UNITS = 10_000, 16
_FEWEST_GENERATIONS = 10
_UNTIMED_SHARE = 0.25  # Of a usual host's longest unit, for a host that may be slower.
_FIRST_ROLLOUTS, _FIRST_SILENT_ROLLOUTS = 16, 64  # While no host has been timed.
# While examples are wanted: of the hosts, and of the time of a host that is alone.
_LEARNING_SHARE, _LONE_LEARNING_SHARE = 0.25, 0.5
_SLOW = 0.7  # Times the usual speed.
_MOST_UNVERIFIED = 64


@dataclass(frozen=True, slots=True)
class Asker:
    host: int
    reports: bool
    wait_seconds: float  # After which an idle host asks again.
    may_run: Callable[[str], bool]  # A kind of unit.


class Outlook(NamedTuple):
    slots: int
    scouts: bool
    limit: str | None  # Why more slots would not help.


def add_unit_for(study: Study, asker: Asker) -> int | None:
    if study.row.phase in ("new", "survey", "score") or not study.row.served:
        return None
    learning, scouting = unit_store.load(study, "learn"), unit_store.load(study, "scout")
    limits.extend_budget(study, learning.steps + scouting.steps)
    left = limits.steps_left(study, learning.steps + scouting.steps)
    room = min(left, scouting_wanted(study) - _likely_steps(study, scouting))
    can_scout = room > 0 and not _is_behind(study, scouting) and asker.may_run("scout")
    group = _free_learners(study, asker, may_rest=not can_scout)
    if group and (not can_scout or _should_learn(study, asker, learning, scouting)):
        # However small the budget, a study ends with an agent.
        left = left or study.settings.learner.num_envs * (
            not learning.units and _has_no_agent(study)
        )
        if left and not _waits_for_examples(study, room) and asker.may_run("learn"):
            return _add_learning(study, asker, group, left)
    return _add_scouting(study, asker, room, scouting.units) if can_scout else None


def scouting_wanted(study: Study) -> int:
    """Return how many more steps of it would help."""
    settings, row = study.settings, study.row
    if settings.only_scouts:
        return limits.steps_left(study)
    if not study.has_corpus or study.baseline.easy or row.scouting_exhausted:
        return 0
    allowance = budget.scouting_allowance(settings) - row.scout_steps
    if allowance <= 0 or not limits.has_time_to_scout(study):
        return 0
    if not (
        exploration.is_worth_imitating(study) and (examples := exploration.examples_wanted(study))
    ):
        return 0
    each = exploration.steps_per_example(study)
    return min(allowance, math.ceil(examples * each)) if each else allowance


def outlook(study: Study) -> Outlook:
    population, wanted = study.settings.population, scouting_wanted(study)
    places = 0 if study.settings.only_scouts else learners.count(study)
    slots = math.ceil(places / population.group_size)
    if wanted:
        scouting = unit_store.load(study, "scout")
        promised = _likely_steps(study, scouting)
        each = promised / scouting.units if scouting.units else _FEWEST_SCOUT_STEPS
        behind = (
            "the server's own slots are behind with verifying"
            if _is_behind(study, scouting)
            else None
        )
        return Outlook(slots + math.ceil(wanted / each), True, behind)
    why = "its agents need no more examples"
    if not study.has_corpus or study.baseline.easy:
        why = "it has nothing to search for"
    elif study.row.scout_steps >= budget.scouting_allowance(study.settings):
        why = "scouting has had its share of env_steps"
    return Outlook(slots, False, f"{why}, and it trains {places} at a time")


def group_steps(study: Study) -> int:
    """Return the steps that a generation waits for, where the researcher has laid them out."""
    return learners.count(study) * _planned_steps(study) if _is_laid_out(study) else 0


def note_examples(study: Study, scouts: Sequence[Unit]) -> None:
    """A guide can make examples a hundred times cheaper than the study's mean so far."""
    for unit in scouts:
        steps, solved = unit.manifest["env_steps"], unit.manifest["solved"]
        if unit.task["policy"] and steps and solved:
            study.update(measures=study.measures.with_guided_example(steps / solved).plain())


def return_frontier(study: Study, blob: str | None) -> None:
    study.connection.execute(
        frontiers.update().filter_by(study_id=study.id, blob=blob).values(lent=None)
    )


def _is_laid_out(study: Study) -> bool:
    return not study.row.identity.keys().isdisjoint(["population.size", "population.generations"])


def _has_no_agent(study: Study) -> bool:
    return not (study.row.generation or agent_store.unranked(study))


def _waits_for_examples(study: Study, room: int) -> bool:
    may_come = room > 0 or unit_store.any_open(study, "scout", "verify")
    return may_come and _has_no_agent(study) and exploration.learning_waits(study)


def _is_behind(study: Study, scouting: unit_store.Load) -> bool:
    return unit_store.load(study, "verify").units >= max(_MOST_UNVERIFIED, scouting.units)


def _free_learners(study: Study, asker: Asker, *, may_rest: bool) -> list[Learner]:
    """The leader never rests, unless each of a set number of agents is to have its turn."""
    places, now = learners.count(study), study.workspace.clock()
    free = [one for one in learner_store.of(study) if one.unit_id is None and one.place < places]
    if free and may_rest and _relative_speed(study, asker) < _SLOW:  # A quicker one may come.
        free = [one for one in free if now > one.freed_at + 2 * asker.wait_seconds]
    if not free:
        return []
    group, takes_turns = learners.buffered(study), _is_laid_out(study)
    planned = _planned_steps(study) if takes_turns else math.inf

    leader = None if takes_turns else learners.leading_place(study)

    def order(learner: Learner) -> tuple[float, bool, bool, bool]:
        turns = learners.steps_of(group.get(learner.place)) // planned
        is_own = learner.host_id == asker.host
        return turns, learner.place != leader, not is_own, learner.agent_id is None

    free = [
        one for one in free if one.place not in group or len(group[one.place].slices) < MOST_SLICES
    ]
    return sorted(free, key=order)[: study.settings.population.group_size]


def _should_learn(
    study: Study, asker: Asker, learning: unit_store.Load, scouting: unit_store.Load
) -> bool:
    if learning.units:
        has_room = learning.units + 1 <= _LEARNING_SHARE * (learning.units + scouting.units + 1)
        return has_room and _relative_speed(study, asker, unknown=0) >= _SLOW
    learned, scouted = study.seconds_at_work("learn"), study.seconds_at_work("scout")
    return bool(scouting.units) or learned / (learned + scouted or 1) < _LONE_LEARNING_SHARE


def _relative_speed(study: Study, asker: Asker, unknown: float = 1) -> float:
    for kind in ("learn", "scout"):
        own, usual = _speeds(study, asker, kind)
        if own and usual:
            return own / usual
    return unknown


def _speeds(study: Study, asker: Asker, kind: str) -> tuple[float | None, float | None]:
    own = host_store.speed(study.connection, study.id, asker.host, kind)
    return own, study.measures.of(kind).steps_per_second


def _seconds(study: Study, asker: Asker, kind: str, at_least: float = 0) -> float:
    seconds = min(max(_SHARE_OF_AGE[kind] * study.row.seconds, at_least), _longest_seconds(study))
    shortest = _SHORTEST_SECONDS if asker.reports else _SHORTEST_SILENT_SECONDS
    return min(max(seconds, shortest), study.settings.slice_seconds)


def _longest_seconds(study: Study) -> float:
    left = (study.settings.max_seconds or math.inf) - study.row.seconds
    return min(_SHARE_OF_TIME_LEFT * left, study.settings.slice_seconds)


def _budget(study: Study) -> float:
    return math.inf if limits.has_open_budget(study) else study.settings.env_steps


def _planned_steps(study: Study) -> int:
    """Return each agent's steps in the generation that results now join."""
    in_it = sum(map(learners.steps_of, learners.buffered(study).values()))
    settings, closed = study.settings, learners.buffering(study) - 1
    if not _is_laid_out(study):
        whole = settings.env_steps / settings.population.generations / settings.population.size
        return max(1, round(whole / settings.learner.rollout_size)) * settings.learner.rollout_size
    steps = budget.generation_steps(settings, study.row.env_steps - in_it, closed)
    most = steps * settings.population.size // learners.count(study)
    return budget.agent_steps(settings, study.row.env_steps - in_it, closed, most)


def _add_learning(study: Study, asker: Asker, group: list[Learner], left: int) -> int:
    settings, learner = study.settings, study.settings.learner
    group = group[: left // learner.num_envs]
    own, usual = _speeds(study, asker, "learn")
    steps = planned = _planned_steps(study)
    if _is_laid_out(study):
        steps -= learners.steps_of(learners.buffered(study).get(group[0].place)) % planned

    def fitting(speed: float, seconds: float) -> int:
        return (
            max(1, round(speed * seconds / len(group) / learner.rollout_size))
            * learner.rollout_size
        )

    most = (_FIRST_ROLLOUTS if asker.reports else _FIRST_SILENT_ROLLOUTS) * learner.rollout_size
    if limits.has_open_budget(study) and not _is_laid_out(study):  # `planned` was for fewer.
        steps *= max(1, learners.count(study) // 2)
    if speed := own or usual:
        most = fitting(speed, settings.slice_seconds * (1 if own else _UNTIMED_SHARE))
        if "population.generations" not in study.row.identity:
            share = _budget(study) / _FEWEST_GENERATIONS / learners.count(study) * len(group)
            steps = fitting(speed, min(_seconds(study, asker, "learn"), share / speed))
            steps = max(steps, min(planned, fitting(speed, 4 * _seconds(study, asker, "learn"))))
    steps = most if steps >= most + max(learner.rollout_size, most // 4) else steps
    whole = min(steps, left // len(group)) // learner.num_envs
    return learners.add_unit(study, group, max(1, whole) * learner.num_envs)


def _add_scouting(study: Study, asker: Asker, room: int, others: int) -> int:
    settings, row = study.settings, study.row
    own, usual = _speeds(study, asker, "scout")
    seconds = _seconds(study, asker, "scout", at_least=_SECONDS_PER_SCOUT * (others - _CROWD))
    if not own:
        seconds = min(seconds, _UNTIMED_SHARE * settings.slice_seconds)
    surveyed = row.scout_steps / (study.seconds_at_work("scout") or 1)
    speed = own or usual or surveyed
    steps, wanted = speed * seconds, None
    if not settings.only_scouts:
        wanted = exploration.examples_wanted(study)
        if (each := _dear_example(study, steps)) is not None:
            wanted = min(wanted, max(1, round(steps / each)))
            steps = min(_STRETCH * each * max(wanted, 1), speed * _longest_seconds(study))
        elif not (study.baseline.same_start or (usual and corpus_store.solved_seeds(study))):
            # The survey may have been slower, and nothing says yet what an example costs.
            wanted = min(wanted, 1 if own else _FIRST_EXAMPLES)
            steps = speed * min(_STRETCH * seconds, _UNTIMED_SHARE * _longest_seconds(study))
    steps = min(steps, _budget(study) * settings.corpus.scout_share / _FEWEST_SCOUT_UNITS)
    number = (study.connection.scalar(select(func.max(units.c.id))) or 0) + 1
    finder = exploration.scout_name(
        number % (10**5 if settings.corpus.share else learners.count(study))
    )
    task = exploration.scout_task(
        study, number, frontier=_lend_frontier(study, finder), wanted=wanted
    )
    return study.add_unit(
        task, target=min(room, max(int(steps), _FEWEST_SCOUT_STEPS)), finder=finder
    )


def _dear_example(study: Study, unit_steps: float) -> float | None:
    """Return the usual steps of an example, if a unit would find only a few."""
    if study.baseline.same_start:
        return None
    each = study.measures.guided_example_steps or exploration.steps_per_example(study)
    return each if each and unit_steps < _FEW_EXAMPLES * each else None


def _likely_steps(study: Study, scouting: unit_store.Load) -> int:
    """Return how many of their steps the open scouts will probably take."""
    each = scouting.steps / _STRETCH / max(scouting.units, 1)
    return scouting.steps // (_STRETCH if each and _dear_example(study, each) else 1)


def _lend_frontier(study: Study, scout: str) -> str | None:
    if study.baseline.same_start:
        return next(iter(frontier_store.blobs(study, scout)), None)
    owner = None if study.settings.corpus.share else scout
    free = select(frontiers).filter_by(study_id=study.id, scout=owner).limit(1)
    found = study.connection.execute(
        free.where(frontiers.c.lent.is_distinct_from(frontiers.c.blob))
    ).first()
    if found is None:
        return None
    study.connection.execute(frontiers.update().filter_by(id=found.id).values(lent=found.blob))
    return found.blob
