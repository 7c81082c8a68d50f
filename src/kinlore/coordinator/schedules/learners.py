"""A served study's learners, which never wait for a ranking.

A learner goes on from its own newest checkpoint while earlier ones are ranked and merged. It then
takes up the merge, and keeps what it has learned since: the eager updates of arXiv 2502.12996.
"""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Row, select

from kinlore.base.seeds import derive_seed, stream
from kinlore.base.tensors import pack, prefixed, section, unpack
from kinlore.config.settings import Hyperparameters
from kinlore.coordinator.schedules import merging, next_generation
from kinlore.coordinator.schedules.exploration import learners_baseline
from kinlore.coordinator.store import agent_store, learner_store
from kinlore.coordinator.store.agent_store import AgentRow
from kinlore.coordinator.store.learner_store import Learner
from kinlore.coordinator.store.schema import attempts
from kinlore.coordinator.store.study import Study
from kinlore.population.diloco.outer_step import shifted
from kinlore.population.pbt import selection
from kinlore.units.kinds.base import checkpoint_file
from kinlore.units.kinds.learn import AgentSpec

MOST_LEARNERS = 64  # A merge of more gains nothing, and each must be ranked.
RANKING_PHASES = ("screen", "merge", "evaluate", "rescore")


def count(study: Study) -> int:
    return min(study.settings.population.size, MOST_LEARNERS)


def add_missing(study: Study) -> None:
    taken = {learner.place for learner in learner_store.of(study)}
    population = study.settings.population.model_copy(update={"size": count(study)})
    best, rng = agent_store.best(study), stream(study.settings.seed, "selection", 1)
    given = (
        Hyperparameters(**best.hyperparameters)
        if best
        else study.settings.learner.hyperparameters()
    )
    for place, birth in enumerate(
        selection.first_generation(selection.Birth(0, given), population, rng)
    ):
        if place not in taken:
            learner_store.add(study, place, birth.hyperparameters)


def buffering(study: Study) -> int:
    """Return the generation that a result joins. The one that is being ranked takes no more."""
    return study.open_generation + (study.row.phase in RANKING_PHASES)


def buffered(study: Study) -> dict[int, AgentRow]:
    return {agent.place: agent for agent in agent_store.of_generation(study, buffering(study))}


def steps_of(agent: AgentRow | None) -> int:
    return sum(each["steps"] for each in agent.slices) if agent else 0


def add_unit(study: Study, group: Sequence[Learner], steps: int) -> int:
    """Add a unit that trains each of these learners for so many steps."""
    settings, corpus_for = study.settings, next_generation.corpus_chooser(study, steps)
    specs, lines = [], []
    for learner in group:
        parent = _parent(study, learner)
        start = _new_start(study, learner, parent)
        lines.append(list(dict.fromkeys([parent.id, (start or parent).id])))
        specs.append(
            next_generation.spec_of(
                study, parent if parent.place == learner.place else _caught_up(study, parent),
                steps,
                name=f"g{buffering(study)}-a{learner.place}",
                seed=derive_seed(settings.seed, "learn", buffering(study), learner.place),
                hyperparameters=Hyperparameters(**learner.hyperparameters),
                weights=start and _with_own_changes(study, start, learner),
                corpus=corpus_for(parent, learner.place),
            )
        )  # fmt: skip
    sharers = len(group) + sum(one.unit_id is not None for one in learner_store.of(study))
    unit = next_generation.add_learn_unit(study, specs, learners_baseline(study), sharers)
    for learner, parents in zip(group, lines, strict=True):
        news = {"parents": parents, "follows": None, "generation": study.row.generation}
        learner_store.update(study, learner.place, unit_id=unit, **news)
    return unit


def take(study: Study, unit: Row[Any]) -> dict[str, str]:
    """Add a finished unit to its learners' newest agents. Return their names, by its own."""
    names, generation = {}, buffering(study)
    learners = {learner.place: learner for learner in learner_store.of(study)}
    host = study.connection.scalar(select(attempts.c.host_id).filter_by(id=unit.done_by))
    for spec in (AgentSpec(**each) for each in unit.task["agents"]):
        place = int(spec.name.rpartition("-a")[2])
        name = names[spec.name] = f"g{generation}-a{place}"
        parents = learners[place].parents
        if agent_store.named(study, name) is None:
            agent_store.add(
                study, name, generation=generation, place=place, parents=parents,
                hyperparameters=spec.hyperparameters, steps_lived=spec.start_env_steps,
            )  # fmt: skip
        agent = agent_store.find(study, name)
        if parents[0] == agent.id:
            parents = list(dict.fromkeys([agent.parents[0], *(parents[1:] or agent.parents)]))
        trained = {"unit": unit.id, "steps": spec.target_env_steps - spec.start_env_steps}
        trained |= {"base": spec.weights or spec.parent}
        trained |= {"checkpoint": unit.manifest["files"][checkpoint_file(spec.name)]}
        agent_store.update(
            study, name, parents=parents, slices=[*(agent.slices or ()), trained],
            hyperparameters=spec.hyperparameters.plain(), corpus=spec.corpus or agent.corpus,
        )  # fmt: skip
        learner_store.update(study, place, agent_id=agent.id, host_id=host)
    return names


def release(study: Study, unit: Row[Any]) -> None:
    """After a unit that no host could finish, its learner starts again from the best."""
    for learner in learner_store.of(study):
        if learner.unit_id == unit.id:
            learner_store.update(
                study, learner.place, unit_id=None, freed_at=study.workspace.clock()
            )
            if unit.state == "stopped" and study.row.generation:
                best = _best_sibling(study)
                again = {"follows": best.id, "hyperparameters": best.hyperparameters}
                learner_store.update(study, learner.place, **again)


def select_among(study: Study, behind: Collection[int]) -> None:
    """The places of the last generation's worst, and unused ones, go to mutants of its best.

    Rankings are many and short here, so only an agent that is clearly `behind` loses its place.
    """
    learners = {learner.place: learner for learner in learner_store.of(study)}
    ranked = [a for a in _siblings(study) if a.place in learners]
    unused = [one for one in learners.values() if not (one.agent_id or one.unit_id or one.host_id)]
    population = study.settings.population.model_copy(update={"size": len(ranked) + len(unused)})
    candidates = [next_generation.candidate(study, agent) for agent in ranked]
    top = next_generation.candidate(study, _best_sibling(study))
    rng = stream(study.settings.seed, "selection", study.open_generation)
    births = selection.next_generation(candidates, top, population, rng)
    for agent, own, birth in zip(ranked, candidates, births, strict=False):
        # One that was replaced since it learned this has yet to be judged.
        if learners[agent.place].hyperparameters != agent.hyperparameters:
            continue
        if birth.parent != agent.id and agent.id in behind:
            follows = None if study.settings.population.merges else birth.parent
            news = {"hyperparameters": birth.hyperparameters.plain(), "follows": follows}
            learner_store.update(study, agent.place, **news)
        else:
            learner_store.update(study, agent.place, hyperparameters=own.hyperparameters.plain())
    for learner, birth in zip(unused, births[len(ranked) :], strict=True):
        learner_store.update(study, learner.place, hyperparameters=birth.hyperparameters.plain())


def restore_leader(study: Study, behind: Collection[int]) -> None:
    """If even the leader has fallen clearly behind the best agent so far, it goes on from that."""
    best, metric = agent_store.best(study), study.settings.population.metric
    if not (_compete(study) and best) or merging.is_merged(best):
        return
    leader = _leader(study)
    # Luck may have decided a tie-break, which is no reason to undo learning.
    if leader.id in behind and leader.ranking.get(metric) != best.ranking.get(metric):
        again = {"follows": best.id, "hyperparameters": best.hyperparameters}
        learner_store.update(study, leader.place, **again)


def leading_place(study: Study) -> int:
    return _leader(study).place if study.row.generation else 0


def _leader(study: Study) -> AgentRow:
    return merging.best_first(study, _siblings(study))[0]


def _compete(study: Study) -> bool:
    population = study.settings.population
    return population.selection and population.size > 1 and not population.merges


def _parent(study: Study, learner: Learner) -> AgentRow:
    """With selection, one that sat out the last generation goes on from the best of that."""
    own, population = learner.follows or learner.agent_id, study.settings.population
    agent = agent_store.by_id(study, own) if own else None
    if agent and not learner.follows and population.selection and not population.merges:
        agent = agent if agent.generation >= study.row.generation else None
    return agent or _best_sibling(study)


def _caught_up(study: Study, parent: AgentRow) -> AgentRow:
    """Return what a ranked parent has become since, or its child would trail it for good."""
    if _compete(study) and parent.generation == study.row.generation:
        for agent in agent_store.unranked(study):
            if agent.place == parent.place and agent.parents[0] == parent.id:
                parent = agent
    return parent


def _siblings(study: Study) -> list[AgentRow]:
    living = agent_store.of_generation(study, study.row.generation)
    return [agent for agent in living if not merging.is_merged(agent)]


def _best_sibling(study: Study) -> AgentRow:
    siblings = _siblings(study)
    ranked = merging.best_first(study, siblings) if study.row.generation else siblings
    if sound := next((agent for agent in ranked if not study.blobs.fault(agent.checkpoint)), None):
        return sound
    start = agent_store.by_id(study, study.row.common_start_id)
    if merging.is_merged(start):  # It has no episodes to go on with, so the loss must be mended.
        study.blobs.get(ranked[0].checkpoint)
    return start


def _new_start(study: Study, learner: Learner, parent: AgentRow) -> AgentRow | None:
    """Return the common start, unless the parent has taken it up already."""
    is_own = parent.id == learner.agent_id
    if not study.settings.population.merges or (
        is_own and learner.generation == study.row.generation
    ):
        return None
    start = agent_store.by_id(study, study.row.common_start_id)
    return None if start.place == parent.place and not merging.is_merged(start) else start


def _with_own_changes(study: Study, start: AgentRow, learner: Learner) -> str:
    line = [agent for agent in agent_store.unranked(study) if agent.place == learner.place]
    changes = merging.changes_of([agent for agent in line if not merging.is_merged(agent)])
    if not changes or learner.follows or not learner.agent_id:
        return start.checkpoint
    files = {blob: unpack(study.blobs.get(blob)) for blob in {start.checkpoint}.union(*changes)}
    common, trained = files[start.checkpoint][0], files[changes[-1][1]][1]["trained"]
    pairs = [(files[base][0], files[checkpoint][0]) for base, checkpoint in changes]
    weights = prefixed("network", section("network", common)) | shifted(common, pairs, trained)
    return study.blobs.put(pack(weights, {}))
