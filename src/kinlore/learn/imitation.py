"""Corpus steps in a form that a minibatch can take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.replay import replay
from kinlore.envs.batch import BatchEnv, EnvRecipe
from kinlore.envs.codec import Observations
from kinlore.envs.open import open_for_episodes
from kinlore.learn.maths import discounted_returns
from kinlore.learn.memory import Recall, Runs
from kinlore.learn.network import INFERENCE_BATCH, Network, as_tensors


@dataclass(frozen=True, slots=True)
class Demonstrations:
    """Steps of replayed discoveries, end to end."""

    observations: Observations
    masks: Array | None
    actions: Array  # In the policy's terms.
    returns: Array  # Discounted, from each step to the end of its discovery.
    # A discovery that did not terminate is also worth the state where it stops.
    last_observations: Observations
    episodes: Array  # Each step's row of `last_observations`.
    last_discounts: Array
    # As the network remembered at the unit's start. A run that begins an episode needs none.
    memories: Array
    last_memories: Array
    runs: Runs | None


def demonstrate(
    recipe: EnvRecipe, discoveries: Sequence[Discovery], network: Network, gamma: float
) -> tuple[Demonstrations | None, int]:
    """Replay discoveries for their observations. Also return the steps that this took."""
    with open_for_episodes(recipe, len(discoveries)) as env:
        traces = replay(env, discoveries, _watch)
    proved = [(d, t) for d, t in zip(discoveries, traces, strict=True) if not t.objection(d, env)]
    if not proved:
        return None, env.steps_taken
    kept = [trace for _, trace in proved]
    columns = range(len(kept[0].watched))
    seen = [np.concatenate([trace.watched[column][:-1] for trace in kept]) for column in columns]
    parts = len(env.observations)
    lengths = [len(trace.rewards) for trace in kept]
    firsts = np.concatenate([np.arange(length) == 0 for length in lengths])
    after = _remember(network, seen[:parts], firsts, recipe.pulse)
    clip = np.sign if recipe.settings.learner.clip_rewards else np.asarray
    demonstrations = Demonstrations(
        memories=np.roll(after, 1, axis=0) * ~firsts[:, None],
        last_memories=after[np.roll(firsts, -1)],
        runs=Runs(np.arange(len(firsts)), firsts) if network.memory else None,
        observations=seen[:parts],
        masks=None if env.masks is None else seen[parts],
        actions=env.actions.to_policy(np.concatenate([d.actions for d, _ in proved])),
        returns=np.concatenate([discounted_returns(clip(t.rewards), gamma) for t in kept]),
        last_observations=[np.stack([t.watched[part][-1] for t in kept]) for part in range(parts)],
        episodes=np.repeat(np.arange(len(kept)), lengths),
        last_discounts=np.concatenate(
            [gamma ** np.arange(len(t.rewards), 0, -1) * (not t.terminated) for t in kept]
        ),
    )
    return demonstrations, env.steps_taken


def _remember(
    network: Network, observations: Observations, firsts: Array, pulse: Callable[[], None]
) -> Array:
    """Return the memory after each step of episodes that lie end to end."""
    after = network.blank_memories(len(firsts))
    for start in range(0, len(firsts) if network.memory else 0, INFERENCE_BATCH):
        rows = slice(start, start + INFERENCE_BATCH)
        recall = Recall(np.zeros_like(after[rows]), np.append(True, firsts[rows][1:]))
        recall.memories[0] = 0 if firsts[start] else after[start - 1]
        with torch.no_grad():
            _, after[rows] = network.perceive(as_tensors([p[rows] for p in observations]), recall)
        pulse()
    return after


def _watch(env: BatchEnv, rows: Array) -> list[Array]:
    return [array[rows] for array in (*env.observations, env.masks) if array is not None]
