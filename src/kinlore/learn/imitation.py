"""Corpus steps in a form that a minibatch can take."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.replay import replay
from kinlore.envs.batch import BatchEnv, EnvRecipe
from kinlore.envs.codec import Observations
from kinlore.envs.open import open_for_episodes
from kinlore.learn.maths import discounted_returns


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


def demonstrate(
    recipe: EnvRecipe, discoveries: Sequence[Discovery], gamma: float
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
    demonstrations = Demonstrations(
        observations=seen[:parts],
        masks=None if env.masks is None else seen[parts],
        actions=env.actions.to_policy(np.concatenate([d.actions for d, _ in proved])),
        returns=np.concatenate([discounted_returns(trace.rewards, gamma) for trace in kept]),
        last_observations=[np.stack([t.watched[part][-1] for t in kept]) for part in range(parts)],
        episodes=np.repeat(np.arange(len(kept)), lengths),
        last_discounts=np.concatenate(
            [gamma ** np.arange(len(t.rewards), 0, -1) * (not t.terminated) for t in kept]
        ),
    )
    return demonstrations, env.steps_taken


def _watch(env: BatchEnv, rows: Array) -> list[Array]:
    return [array[rows] for array in (*env.observations, env.masks) if array is not None]
