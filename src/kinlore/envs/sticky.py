"""Sticky actions and starting no-ops keep an Atari policy from just memorising one path."""

import numpy as np

from kinlore.base.tensors import Array
from kinlore.config.atari import FIRST_ACTIONS, FRAME_SKIP, NEW_LIFE_ACTIONS, sticky_chance
from kinlore.envs.batch import BatchEnv


def as_played(env: BatchEnv, rows: Array, actions: Array, luck: Array) -> Array:
    """Return what is executed when a policy asks for `actions`. Scouts and replay skip this.

    `luck` holds a uniform random number for each row.
    """
    if not env.recipe.facts.atari:
        return actions
    settings = env.recipe.settings
    sticks = luck < sticky_chance(settings)
    lengths, setbacks = env.lengths[rows], env.last_setbacks[rows]
    played = lengths - env.seeds[rows] % (settings.atari.noop_frames // FRAME_SKIP + 1)
    executed = np.where(sticks[:, None], env.previous_actions(rows), actions)
    executed[played < 0] = 0
    if settings.atari.fire_on_reset and env.recipe.facts.has_fire:
        for step, action in enumerate(FIRST_ACTIONS):
            executed[played == step] = action
        for step, action in enumerate(NEW_LIFE_ACTIONS if settings.atari.episodic_life else ()):
            executed[(setbacks > 0) & (lengths - setbacks == step)] = action
    return executed
