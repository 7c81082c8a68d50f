"""Two design problems with no hooks, whose optima are computed exactly."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Salesman(gymnasium.Env):
    """Visit random cities once each, from the first and back to it."""

    def __init__(self, cities=18, instance=0):
        points = np.random.default_rng(instance).random((cities, 2))
        self.distances = np.linalg.norm(points[:, None] - points, axis=2)
        self.action_space = spaces.Discrete(cities)
        self.observation_space = spaces.MultiBinary(2 * cities)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.here, self.unvisited = 0, np.arange(len(self.distances)) > 0
        return self._observe(), {}

    def action_masks(self):
        return self.unvisited

    def step(self, action):
        length, self.here = self.distances[self.here, action], action
        self.unvisited[action] = False
        done = not self.unvisited.any()
        return self._observe(), -length - done * self.distances[action, 0], done, False, {}

    def _observe(self):
        here = np.arange(len(self.distances)) == self.here
        return np.concatenate([here, self.unvisited]).astype(np.int8)

    def optimum(self):
        """By Held and Karp's recursion, over the sets of cities other than the first."""
        count, between = len(self.distances) - 1, self.distances[1:, 1:]
        best, sets = np.full((2**count, count), np.inf), np.arange(2**count)
        best[1 << np.arange(count), np.arange(count)] = self.distances[0, 1:]
        sizes = sum((sets >> city) & 1 for city in range(count))
        for size in range(2, count + 1):
            for last in range(count):
                chosen = sets[(sizes == size) & ((sets >> last) & 1 == 1)]
                best[chosen, last] = (best[chosen ^ (1 << last)] + between[:, last]).min(axis=1)
        return -float((best[-1] + self.distances[1:, 0]).min())


class Knapsack(gymnasium.Env):
    """Take or leave each item in turn. One that does not fit is masked."""

    action_space = spaces.Discrete(2)

    def __init__(self, items=40, instance=0):
        self.weights, self.values = np.random.default_rng(instance).integers(5, 100, (2, items))
        self.capacity = int(self.weights.sum() // 3)
        self.observation_space = spaces.Box(0, 1, (items + 2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.item, self.room = 0, self.capacity
        return self._observe(), {}

    def action_masks(self):
        return np.array([True, self.weights[self.item % len(self.weights)] <= self.room])

    def step(self, action):
        self.room -= action * self.weights[self.item]
        value, self.item = action * self.values[self.item], self.item + 1
        return self._observe(), float(value), self.item == len(self.weights), False, {}

    def _observe(self):
        observation = np.zeros(self.observation_space.shape, np.float32)
        observation[self.item], observation[-1] = 1, self.room / self.capacity
        return observation

    def optimum(self):
        best = np.zeros(self.capacity + 1)
        for weight, value in zip(self.weights, self.values, strict=True):
            best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
        return float(best[-1])
