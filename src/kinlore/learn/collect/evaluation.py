"""Play whole episodes with a group's policies, to score them."""

from collections.abc import Sequence

import numpy as np

from kinlore.base.seeds import stream
from kinlore.envs.backends.compiled_twin import CompiledTwinBatch
from kinlore.envs.batch import BatchEnv
from kinlore.envs.sticky import as_played
from kinlore.learn.collect.compiled_play import CompiledMatch
from kinlore.learn.kernels.network import FusedNetwork
from kinlore.learn.policy import Policy


def play(
    env: BatchEnv, policy: Policy, seeds: Sequence[int], rng: np.random.Generator | None
) -> list[list[dict[str, float]]]:
    """Return, for each agent, the measures of one episode from each seed.

    Every episode is played to its end: stopping at the first few to finish would favour short ones.
    """
    lanes = env.rows.reshape(policy.agents, -1)[:, : len(seeds)]
    results: list[dict[int, dict[str, float]]] = [{} for _ in lanes]
    started, is_playing = [lanes.shape[1]] * len(lanes), np.ones(lanes.shape, bool)
    env.reset(lanes.ravel(), np.tile(seeds[: lanes.shape[1]], len(lanes)))
    memories = np.zeros((*lanes.shape, env.recipe.settings.learner.network.memory), np.float32)
    chance, compiled = stream(seeds[0], "as played"), None
    if isinstance(env, CompiledTwinBatch) and isinstance(policy, FusedNetwork):
        fits = policy.steps_per_call(env.size // policy.agents)
        compiled = CompiledMatch(env, policy, rng) if fits else None
    while len(rows := lanes[is_playing]):
        if compiled:
            ended = compiled.go_on(lanes, is_playing)
        else:
            seen = [part.take(lanes, axis=0) for part in env.observations]
            actions, memories = policy.act(seen, env.masks_of(lanes), memories, rng)
            executed = env.actions.to_executed(actions[is_playing])
            ended = env.step(rows, as_played(env, rows, executed, chance.random(len(rows)))).ended
        if not ended.any():
            continue
        memories = memories.copy()
        for agent, lane in np.argwhere(is_playing)[ended].tolist():
            row = int(lanes[agent, lane])
            results[agent][int(env.seeds[row])] = env.measures(row)
            is_playing[agent, lane] = started[agent] < len(seeds)
            if is_playing[agent, lane]:
                env.reset(np.array([row]), [seeds[started[agent]]])
                memories[agent, lane] = 0
                started[agent] += 1
        # Idle lanes go, as far as the busiest agent allows.
        kept = np.argsort(~is_playing, axis=1, kind="stable")[:, : is_playing.sum(axis=1).max()]
        own = np.arange(len(lanes))[:, None], kept
        lanes, is_playing, memories = lanes[own], is_playing[own], memories[own]
    return [[own[seed] for seed in seeds] for own in results]
