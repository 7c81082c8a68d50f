"""The merged agent of a generation: make it, and decide whether the next starts from it."""

from collections.abc import Sequence

from kinlore.base.tensors import pack, unpack
from kinlore.config.settings import Hyperparameters
from kinlore.coordinator.store import agent_store
from kinlore.coordinator.store.agent_store import AgentRow
from kinlore.coordinator.store.study import Study
from kinlore.population.diloco.outer_step import merge
from kinlore.population.pbt.selection import fitness
from kinlore.units.kinds.merge import Member, MergeTask

MERGED = "-merged"


def is_merged(agent: AgentRow) -> bool:
    return agent.name.endswith(MERGED)


def add_merged_agent(study: Study) -> None:
    if not study.settings.population.merges:
        return
    siblings = agent_store.of_generation(study, study.open_generation)
    start, header = unpack(study.blobs.get(siblings[0].checkpoint))
    trained = []  # Without a common start there is no direction to follow, only the mean.
    if common := _started_from(study, siblings):
        start, trained = unpack(study.blobs.get(common))[0], header["trained"]
    merged = merge(start, (unpack(study.blobs.get(s.checkpoint))[0] for s in siblings), trained)
    name = _add_agent(study, siblings)
    agent_store.update(study, name, checkpoint=study.blobs.put(pack(merged, {})))


def plan_merge(study: Study, siblings: Sequence[AgentRow]) -> None:
    """Of untrusted siblings, which have been ranked, only the better half count."""
    if not study.settings.population.merges or len(siblings) < 2:
        return
    better = _better_half(study, siblings)
    members = tuple(
        Member(agent=a.name, units=[each["unit"] for each in a.slices], changes=changes_of([a]))
        for a in better
    )
    start = agent_store.by_id(study, study.row.common_start_id).checkpoint
    study.add_unit(MergeTask(agent=_add_agent(study, better), start=start, members=members))


def changes_of(line: Sequence[AgentRow]) -> list[tuple[str, str]]:
    """Return what a learner's agents have learned, as bases and the checkpoints made from them."""
    changes: list[tuple[str, str]] = []
    for each in (each for agent in line for each in agent.slices):
        goes_on = changes and changes[-1][1] == each["base"]
        changes.append((changes.pop()[0] if goes_on else each["base"], each["checkpoint"]))
    return changes


def _add_agent(study: Study, parents: Sequence[AgentRow]) -> str:
    generation, name = study.open_generation, f"g{study.open_generation}{MERGED}"
    agent_store.add(
        study,
        name,
        generation=generation,
        place=agent_store.of_generation(study, generation)[-1].place + 1,
        parents=[parent.id for parent in parents],
        hyperparameters=Hyperparameters(**parents[0].hyperparameters),
        steps_lived=max(parent.steps_lived for parent in parents),
    )
    agent_store.update(study, name, metrics={})
    return name


def credit_best_sibling(study: Study) -> None:
    """A merged agent's line runs through the best of its parents."""
    *siblings, merged = agent_store.of_generation(study, study.open_generation)
    if is_merged(merged):
        parents = set(merged.parents)
        ranked = best_first(study, [sibling for sibling in siblings if sibling.id in parents])
        line = [sibling.id for sibling in ranked]
        agent_store.update(
            study, merged.name, parents=line, hyperparameters=ranked[0].hyperparameters
        )


def common_start(study: Study) -> AgentRow:
    """Return the last merged agent, unless most siblings did better; then the best of those."""
    *siblings, last = agent_store.of_generation(study, study.row.generation)
    if not siblings:
        return last
    ranked = best_first(study, [last, *siblings])
    return last if is_merged(last) and ranked.index(last) <= len(siblings) // 2 else ranked[0]


def _started_from(study: Study, siblings: Sequence[AgentRow]) -> str | None:
    """Return the checkpoint that all started from, which is their last parent's, if it is sound."""
    first, *others = {sibling.parents[-1] for sibling in siblings}
    checkpoint = agent_store.by_id(study, first).checkpoint
    return None if others or study.blobs.fault(checkpoint) else checkpoint


def _better_half(study: Study, agents: Sequence[AgentRow]) -> list[AgentRow]:
    ranks = [fitness(agent.ranking, study.settings.population) for agent in agents]
    middle = sorted(ranks)[len(ranks) // 2]
    return [agent for agent, rank in zip(agents, ranks, strict=True) if rank >= middle]


def best_first(study: Study, agents: Sequence[AgentRow]) -> list[AgentRow]:
    population = study.settings.population
    return sorted(agents, key=lambda agent: fitness(agent.ranking, population), reverse=True)
