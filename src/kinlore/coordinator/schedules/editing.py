"""Plan a design study's `edit` units: how many steps each gets, and for which problems."""

import heapq

from kinlore.base.seeds import derive_seed
from kinlore.base.tensors import pack
from kinlore.coordinator.store import design_store
from kinlore.coordinator.store.study import Study
from kinlore.corpus.discovery import pack_discoveries
from kinlore.units.kinds.edit import EditTask

_FIRST_UNIT_STEPS, _MOST_LOCAL_UNIT_STEPS = 12_000, 400_000
_FEWEST_GENERATIONS, _STEPS_IN_A_ROW = 12, 150_000
_GROWTH = 0.25  # A generation takes this part of the steps taken before it.
_FIRST_CHAIN_STEPS, _MOST_CHAIN_STEPS = 4000, 200_000
_FEWEST_EPISODES = 8  # Of a chain, where their length is known.
_MOST_CHAINS = 500
_TIME_SHARE, _LEAST_SECONDS = 0.5, 0.25


def units_at_once(study: Study) -> int:
    """Chains side by side get less far than the same steps in a row, which a small budget needs."""
    size, problems = study.settings.population.size, design_store.counts(study)
    if study.row.served or "population.size" in study.row.identity or problems is None:
        return size
    return min(size, max(problems.total, study.settings.env_steps // _STEPS_IN_A_ROW))


def unit_steps(study: Study) -> int:
    """Units begin short, so that easy problems fall and the model spreads, and then grow."""
    settings, row, size = study.settings, study.row, study.settings.population.size
    speed, most = study.measures.of("edit").steps_per_second, _MOST_LOCAL_UNIT_STEPS
    if row.served and speed:
        most = int(speed * settings.slice_seconds)
    first = min(_FIRST_UNIT_STEPS, settings.env_steps // (size * _FEWEST_GENERATIONS))
    parts = size / _GROWTH
    if not row.served and (problems := design_store.counts(study)):
        # A chain learns its problem as it goes, so a few problems get long ones soon.
        parts = min(parts, max(units_at_once(study), problems.total))
    steps = max(min(int(row.env_steps / parts), most), first, _shortest_chain(study))
    if settings.max_seconds:  # What is under way when the time is up is lost.
        speed = speed or row.replay_steps / (sum(row.time_spent["confirm"].values()) or 1)
        seconds = _TIME_SHARE * (settings.max_seconds - row.seconds) / (1 if row.served else size)
        steps = min(steps, max(int(speed * max(seconds, _LEAST_SECONDS)), 2 * _episode(study), 500))
    return steps


def plan_edits(study: Study, shares: list[int], given: dict[int, int], first_place: int) -> None:
    """Add a unit for each share of steps. The problem that has been `given` the least is next."""
    queue = sorted((steps, seed) for seed, steps in given.items())
    model, shortest = (
        study.blobs.put(pack(design_store.model_arrays(study), {})),
        _shortest_chain(study),
    )
    for place, share in enumerate(shares, first_place):
        chains, left = list[tuple[int, int]](), share
        while left:
            had, seed = queue[0]
            due = had if len(queue) == 1 else had // 2
            steps = max(min(due, _MOST_CHAIN_STEPS), shortest, share // _MOST_CHAINS)
            steps = left if left < 1.5 * steps else steps
            heapq.heapreplace(queue, (had + steps, seed))
            chains.append((seed, steps))
            left -= steps
        pools = [found for seed in dict(chains) for found in design_store.pool(study, seed)]
        task = EditTask(
            seed=derive_seed(study.settings.seed, "edit", place),
            chains=tuple(chains),
            pools=study.blobs.put(pack_discoveries(pools)),
            model=model,
        )
        study.add_unit(task, target=share, finder=f"editor-{place}")
    design_store.update(study, {seed: {"steps": had} for had, seed in queue if had != given[seed]})


def _episode(study: Study) -> int:
    return min(study.facts.episode_limit or 0, study.settings.max_episode_steps)


def _shortest_chain(study: Study) -> int:
    return max(_FIRST_CHAIN_STEPS, _FEWEST_EPISODES * _episode(study))
