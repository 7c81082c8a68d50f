"""Environments that need a scout, and functions for `corpus.cell`."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Trek(gymnasium.Env):
    """It pays only at its end. The way on changes with each stretch, which is all that is seen."""

    action_space = spaces.Discrete(3)

    def __init__(self, length=120, stretch=20):
        self.length, self.stretch = length, stretch
        self.observation_space = spaces.Discrete(length // stretch + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {"place": 0}

    def step(self, action):
        is_right = action == self.place // self.stretch * 2 % 3
        self.place = max(0, self.place + (1 if is_right else -1))
        won = self.place == self.length
        info = {"place": self.place, "is_success": won}
        return self.place // self.stretch, float(won), won, False, info


def place(observation, info):
    return np.int64(observation), {info["place"]}


def view(observation, info):
    return observation["image"], observation["direction"]


def lives(observation, info):
    return info["lives"], info["ram"][42]


def nameless(observation, info):
    return object()


def broken(observation, info):
    return info["room"]


gymnasium.register("Trek-v0", Trek, max_episode_steps=200)
