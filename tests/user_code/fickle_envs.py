"""An environment that replays until the file `fault` says how it should stop."""

import random
from pathlib import Path

import gymnasium
import toy_envs

_CHANCE = random.Random(0)


class Fickle(gymnasium.Wrapper):
    def reset(self, **options):
        self.fault = Path("fault").read_text() if Path("fault").exists() else None
        return super().reset(**options)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if reward > 0 and self.fault:  # Only where random play does not get.
            reward += _CHANCE.random() if self.fault == "chance" else 1
        return observation, reward, *rest


def make(name="Lock-v0"):
    assert toy_envs  # It registers the name.
    return Fickle(gymnasium.make(name))
