"""Play whole episodes with a policy, to score it."""

from collections.abc import Sequence

import numpy as np

from kinlore.base.seeds import stream
from kinlore.envs.batch import BatchEnv
from kinlore.envs.sticky import as_played
from kinlore.learn.network import Network


def play(
    env: BatchEnv, network: Network, seeds: Sequence[int], rng: np.random.Generator | None
) -> list[dict[str, float]]:
    """Return the measures of one episode from each seed.

    Every episode is played to its end: stopping at the first few to finish would favour short ones.
    """
    results: dict[int, dict[str, float]] = {}
    rows, started = env.rows[: len(seeds)], min(env.size, len(seeds))
    env.reset(rows, seeds[:started])
    memories, chance = network.blank_memories(env.size)[0].numpy(), stream(seeds[0], "as played")
    while len(rows):
        seen = [part[rows] for part in env.observations]
        actions, memories[rows] = network.act(seen, env.masks_of(rows), memories[rows], rng)
        executed = as_played(env, rows, env.actions.to_executed(actions), chance.random(len(rows)))
        ended = env.step(rows, executed).ended
        if not ended.any():
            continue
        results |= {int(env.seeds[row]): env.measures(row) for row in rows[ended].tolist()}
        if len(again := rows[ended][: len(seeds) - started]):
            env.reset(again, seeds[started : started + len(again)])
            memories[again] = 0
            started += len(again)
        rows = np.concatenate([rows[~ended], again])
    return [results[seed] for seed in seeds]
