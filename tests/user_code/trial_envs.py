"""An environment whose hidden state, chance and cost can each be chosen."""

import random

import gymnasium
import numpy as np
from gymnasium import spaces


class Echo(gymnasium.Env):
    """It pays for repeating the card of `lag` steps ago, or with `noise`, by chance."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

    def __init__(self, lag=0, noise=None, calls=0):
        self.lag, self.noise, self.calls = lag, noise, calls
        self.own = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cards, self.place = self.np_random.integers(3, size=30), 0
        return self.cards[0], {}

    def step(self, action):
        for _ in range(self.calls):
            abs(0)
        reward = action == self.cards[self.place - self.lag]
        if self.noise:
            source = {"seeded": self.np_random, "own": self.own, "global": random}[self.noise]
            reward = source.random() < 0.5
        self.place += 1
        return self.cards[self.place], float(reward), self.place == 29, False, {}
