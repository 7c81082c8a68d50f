"""The merged agent of a generation: make it, and decide whether the next starts from it."""

from collections.abc import Iterator, Sequence

from kinlore.base.tensors import Array, pack, unpack
from kinlore.config.settings import Hyperparameters
from kinlore.coordinator.store import agent_store
from kinlore.coordinator.store.agent_store import AgentRow
from kinlore.coordinator.store.study import Study
from kinlore.population.diloco.outer_step import capped, merge
from kinlore.population.pbt.selection import fitness

MERGED = "-merged"


def add_merged_agent(study: Study, *, screened: bool = False) -> None:
    """Of untrusted siblings, only the better half count, and none for too much."""
    if not study.settings.population.merges:
        return
    everyone = siblings = agent_store.of_generation(study, study.open_generation)

    def checkpoints() -> Iterator[dict[str, Array]]:
        return (unpack(study.blobs.get(sibling.checkpoint))[0] for sibling in siblings)

    if screened:
        siblings = _better_half(study, [agent for agent in everyone if agent.metrics] or everyone)
    start, header = unpack(study.blobs.get(siblings[0].checkpoint))
    trained = []  # Without a common start there is no direction to follow, only the mean.
    if common := _started_from(study, everyone):
        start, trained = unpack(study.blobs.get(common))[0], header["trained"]
    merged = merge(start, capped(start, checkpoints) if screened else checkpoints(), trained)
    name = f"g{study.open_generation}{MERGED}"
    agent_store.add(
        study,
        name,
        generation=study.open_generation,
        place=len(everyone),
        parents=[sibling.id for sibling in siblings],
        hyperparameters=Hyperparameters(**siblings[0].hyperparameters),
        steps_lived=max(sibling.steps_lived for sibling in siblings),
    )
    agent_store.update(study, name, checkpoint=study.blobs.put(pack(merged, {})), metrics={})


def credit_best_sibling(study: Study) -> None:
    """A merged agent's line runs through the best of its parents."""
    if study.settings.population.merges:
        *siblings, merged = agent_store.of_generation(study, study.open_generation)
        parents = set(merged.parents)
        ranked = _best_first(study, [sibling for sibling in siblings if sibling.id in parents])
        line = [sibling.id for sibling in ranked]
        agent_store.update(
            study, merged.name, parents=line, hyperparameters=ranked[0].hyperparameters
        )


def common_start(study: Study, generation: Sequence[AgentRow]) -> AgentRow:
    """Return the merged agent, unless most siblings did better; then the best of those."""
    *siblings, merged = generation
    ranked = _best_first(study, [merged, *siblings])
    return ranked[0] if ranked.index(merged) > len(siblings) // 2 else merged


def _started_from(study: Study, siblings: Sequence[AgentRow]) -> str | None:
    """Return the checkpoint that all started from, which is their last parent's, if it is sound."""
    first, *others = {sibling.parents[-1] for sibling in siblings}
    checkpoint = agent_store.by_id(study, first).checkpoint
    return None if others or study.blobs.fault(checkpoint) else checkpoint


def _better_half(study: Study, agents: Sequence[AgentRow]) -> list[AgentRow]:
    ranks = [fitness(agent.ranking, study.settings.population) for agent in agents]
    middle = sorted(ranks)[len(ranks) // 2]
    return [agent for agent, rank in zip(agents, ranks, strict=True) if rank >= middle]


def _best_first(study: Study, agents: Sequence[AgentRow]) -> list[AgentRow]:
    population = study.settings.population
    return sorted(agents, key=lambda agent: fitness(agent.ranking, population), reverse=True)
