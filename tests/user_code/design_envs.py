"""Design problems with no hooks, and some with faulty ones."""

import itertools
import random

import gymnasium
import numpy as np
from gymnasium import spaces


class Code(gymnasium.Env):
    """Guess the digits that the seed hides. Only the last step says how many were right."""

    problem_count = 3
    observation_space = spaces.Discrete(20)
    action_space = spaces.Discrete(4, start=1)

    def __init__(self, length=10, solvable=True):
        self.length, self.solvable = length, solvable

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.code, self.guess = self.np_random.integers(1, 5, self.length), []
        return 0, {"name": f"=<b>code {seed}"}

    def step(self, action):
        self.guess.append(action)
        if len(self.guess) < self.length:
            return len(self.guess), 0.0, False, False, {}
        right = int((self.code == self.guess).sum())
        solved = self.solvable and right == self.length
        return (
            0,
            right,
            True,
            False,
            {"is_success": solved, "solution": "".join(map(str, self.guess))},
        )


class Flattering(Code):
    def score_actions(self, actions):
        return 1000.0, {"is_success": True}


class Unseeded(Code):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + random.SystemRandom().random(), *rest


class Ring(gymnasium.Env):
    """Visit shuffled points of a circle. The shortest tour goes round it."""

    COUNT = 12
    observation_space = action_space = spaces.Discrete(COUNT)
    SHORTEST = 2 * COUNT * np.sin(np.pi / COUNT)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.points = np.exp(2j * np.pi * self.np_random.permutation(self.COUNT) / self.COUNT)
        self.tour, self.unvisited = [], np.ones(self.COUNT, bool)
        return 0, {}

    def action_masks(self):
        return self.unvisited

    def step(self, action):
        assert self.unvisited[action]
        self.unvisited[action] = False
        self.tour.append(action)
        done = not self.unvisited.any()
        legs = itertools.pairwise(self.points[self.tour + self.tour[:1]])
        return action, -sum(abs(a - b) for a, b in legs) if done else 0.0, done, False, {}


class HookedRing(Ring):
    def score_actions(self, actions):
        raise AssertionError("its masks depend on the actions, so no list can be repaired for it")


class Dials(gymnasium.Env):
    """Each of four steps should set its dials to the step's goal."""

    observation_space = spaces.Box(0, 4, (1,))

    def __init__(self, kind):
        self.action_space = {
            "box": spaces.Box(-2, 2, (2,)),
            "many": spaces.MultiDiscrete([3, 5]),
            "flags": spaces.MultiBinary(2),
        }[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        error = np.abs(action - [self.steps % 2, 1]).sum()
        return np.full(1, self.steps, np.float32), -error, self.steps == 4, False, {}


class Packing(gymnasium.Env):
    """Take or leave each item. `guard` says what keeps out those that do not fit."""

    WEIGHTS, VALUES = np.random.default_rng(0).integers(5, 100, (2, 20))
    ROOM = WEIGHTS.sum() // 3
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2, start=-1)

    def __init__(self, guard):
        self.guard = guard

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.item, self.room = 0, self.ROOM
        return np.zeros(1, np.float32), {}

    def action_masks(self):
        return np.array([True, self.guard != "mask" or self.WEIGHTS[self.item % 20] <= self.room])

    def step(self, action):
        weight, value = self.WEIGHTS[self.item], float(self.VALUES[self.item])
        taken = action == 0 and (weight <= self.room or self.guard != "ignore")
        self.item, self.room = self.item + 1, self.room - taken * weight
        done = self.item == len(self.WEIGHTS)
        reward = -1e300 if done and self.room < 0 else taken * value
        return np.zeros(1, np.float32), reward, done, False, {}

    @classmethod
    def best(cls):
        best = np.zeros(cls.ROOM + 1)
        for weight, value in zip(cls.WEIGHTS, cls.VALUES, strict=True):
            best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
        return best[-1]
