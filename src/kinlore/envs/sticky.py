"""Sticky actions and starting no-ops keep an Atari policy from just memorising one path."""

import numpy as np

from kinlore.base.tensors import Array
from kinlore.config.atari import FRAME_SKIP, sticky_chance
from kinlore.envs.batch import BatchEnv


def as_played(env: BatchEnv, rows: Array, actions: Array, luck: Array) -> Array:
    """Return what is executed when a policy asks for `actions`. Scouts and replay skip this.

    `luck` holds a uniform random number for each row.
    """
    if not env.recipe.facts.atari:
        return actions
    settings = env.recipe.settings
    sticks = luck < sticky_chance(settings)
    waits = env.lengths[rows] < env.seeds[rows] % (settings.atari.noop_frames // FRAME_SKIP + 1)
    return np.where(sticks[:, None], env.previous_actions(rows), actions) * ~waits[:, None]
