"""Make a generation's agents, and the `learn` units that train them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from kinlore.base.errors import WorkError
from kinlore.base.seeds import derive_seed, stream
from kinlore.base.tensors import section, unpack
from kinlore.config.settings import Hyperparameters
from kinlore.coordinator.schedules import limits
from kinlore.coordinator.schedules.exploration import (
    is_worth_imitating,
    learners_baseline,
    scout_name,
)
from kinlore.coordinator.schedules.merging import MERGED, common_start
from kinlore.coordinator.store import agent_store, corpus_store, provenance
from kinlore.coordinator.store.agent_store import FOUNDER, AgentRow
from kinlore.coordinator.store.study import Study
from kinlore.corpus.discovery import pack_discoveries
from kinlore.corpus.random_baseline import Baseline
from kinlore.population.pbt.mutation import with_useful_rate
from kinlore.population.pbt.selection import (
    Birth,
    Candidate,
    first_generation,
    fitness,
    next_generation,
)
from kinlore.units.kinds.learn import AgentSpec, LearnTask

_GENERATIONS_TO_RAISE_RATES = 2


def plan_founder(study: Study) -> None:
    """A unit of no steps makes the first weights, since the coordinator has no PyTorch."""
    hyperparameters = study.settings.learner.hyperparameters()
    start = study.row.start or {"blob": None, "steps_lived": 0}
    lived = start["steps_lived"]
    agent_store.add(
        study,
        FOUNDER,
        generation=0,
        place=0,
        parents=[],
        hyperparameters=hyperparameters,
        steps_lived=lived,
    )
    founder = AgentSpec(
        name=FOUNDER,
        seed=0,
        start_env_steps=lived,
        target_env_steps=lived,
        hyperparameters=hyperparameters,
        parent=None,
        weights=start["blob"],
    )
    study.add_unit(LearnTask(agents=(founder,)), start=lived, target=lived)


def plan_learners(study: Study) -> None:
    steps, generation = limits.agent_steps(study), study.open_generation
    settings = study.settings
    baseline = learners_baseline(study)
    corpus_for = corpus_chooser(study, steps)
    births, start = _births(study)
    specs = []
    for place, birth in enumerate(births):
        parent, name = agent_store.by_id(study, birth.parent), f"g{generation}-a{place}"
        if parent.checkpoint is None:
            raise WorkError(
                f"The agent {parent.name} has no checkpoint, so it cannot be a parent.",
                "corrupt_file",
            )
        parents = [parent.id, start.id] if start and start.id != parent.id else [parent.id]
        agent_store.add(
            study, name, generation=generation, place=place, parents=parents,
            hyperparameters=birth.hyperparameters, steps_lived=parent.steps_lived + steps,
        )  # fmt: skip
        spec = spec_of(
            study, parent, steps, name=name, hyperparameters=birth.hyperparameters,
            seed=derive_seed(settings.seed, "learn", generation, place),
            weights=start.checkpoint if start else None, corpus=corpus_for(parent, place),
        )  # fmt: skip
        if spec.corpus:
            agent_store.update(study, name, corpus=spec.corpus)
        specs.append(spec)
    size = settings.population.group_size
    for first in range(0, len(specs), size):
        add_learn_unit(study, specs[first : first + size], baseline, len(specs))


def spec_of(study: Study, parent: AgentRow, steps: int, **own: Any) -> AgentSpec:
    settings, lived = study.settings, parent.steps_lived
    left = max(0, settings.env_steps - study.row.env_steps)
    return AgentSpec(
        start_env_steps=lived,
        target_env_steps=lived + steps,
        lived_at_end=lived + left // settings.population.size,
        parent=parent.checkpoint,
        **own,
    )


def add_learn_unit(
    study: Study, group: Sequence[AgentSpec], baseline: Baseline, at_once: int
) -> int:
    """The agents that learn `at_once` share the corpus's room for recent discoveries."""
    corpus, measures = study.settings.corpus, study.measures
    sound = (p.parent for p in group if p.parent and not study.blobs.fault(p.parent))
    if not measures.network_bytes and (checkpoint := next(sound, None)):
        network = section("network", unpack(study.blobs.get(checkpoint))[0])
        size = sum(array.nbytes for array in network.values())
        study.update(measures=measures.model_copy(update={"network_bytes": size}).plain())
    recent = corpus_store.recent_wanted(study) if corpus.share else corpus.recent
    reported = -(-max(recent, 1) // (at_once if corpus.share else 1))
    return study.add_unit(
        LearnTask(agents=group, baseline=baseline, most_reported=reported * study.has_corpus),
        start=sum(spec.start_env_steps for spec in group),
        target=sum(spec.target_env_steps for spec in group),
    )


def candidate(study: Study, agent: AgentRow) -> Candidate:
    rank = fitness(agent.ranking, study.settings.population)
    own, population = Hyperparameters(**agent.hyperparameters), study.settings.population
    if population.selection and population.size > 1 and _kl_shows_rate(study, agent):
        learner = study.settings.learner
        steps = learner.epochs * max(1, round(learner.rollout_size / learner.minibatch_size))
        own = with_useful_rate(own, population.mutate, agent.metrics.get("ppo/approx_kl", 0), steps)
    return Candidate(agent.id, rank, own)


def _kl_shows_rate(study: Study, agent: AgentRow) -> bool:
    """A policy also stands still once it has converged, or until its convolutions see anything."""
    last = min(_GENERATIONS_TO_RAISE_RATES, study.settings.population.generations // 2)
    return agent.generation <= last and not (study.row.start or study.facts.has("image"))


def _births(study: Study) -> tuple[list[Birth], AgentRow | None]:
    """Return each new agent's parent, and with merging the agent whose weights all start from."""
    population = study.settings.population
    rng = stream(study.settings.seed, "selection", study.open_generation)
    living, best = agent_store.of_generation(study, study.row.generation), agent_store.best(study)
    if best is None:
        founder = Birth(living[0].id, Hyperparameters(**living[0].hyperparameters))
        return first_generation(founder, population, rng), None
    was_merged = living[-1].name.endswith(MERGED)
    siblings = [candidate(study, agent) for agent in (living[:-1] if was_merged else living)]
    if not was_merged:
        top = siblings[0] if population.merges else candidate(study, best)  # One has become many.
        return next_generation(siblings, top, population, rng), None
    best_sibling = max(siblings, key=lambda sibling: sibling.fitness)
    return next_generation(siblings, best_sibling, population, rng), common_start(study)


def corpus_chooser(study: Study, steps: int) -> Callable[[AgentRow, int], str | None]:
    """A unit reads the corpus as it stands now, so that part of it is frozen in a blob.

    The function takes a new agent's parent and place.
    """
    baseline = learners_baseline(study)
    easy_luck = baseline.has_chance and baseline.easy
    only_imports = easy_luck or not is_worth_imitating(study)
    if not study.has_corpus:
        return lambda parent, place: None

    @cache
    def freeze(finders: tuple[str, ...] | None) -> str | None:
        chosen = corpus_store.to_imitate(study, steps, finders, only_imports=only_imports)
        if not chosen:
            return None
        blob = study.blobs.put(pack_discoveries(chosen))
        provenance.note_finders(study, blob, chosen)
        return blob

    def choose(parent: AgentRow, place: int) -> str | None:
        finders = None
        if not study.settings.corpus.share:
            line = agent_store.lineage(study, parent)[1:]
            finders = (scout_name(line[0].place if line else place), *(a.name for a in line))
        return freeze(finders)

    return choose
