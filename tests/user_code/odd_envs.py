"""Environments as people write them by mistake, or in units of their own."""

import itertools
import random

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit


class Sign(gymnasium.Env):
    """Ten steps. The action that the observation shows pays 1."""

    action_space = spaces.Discrete(3)

    def __init__(self, shape=(3,), unit=1, offset=0, bound=1e300, declared="float64", given=None):
        low, high = (0, 255) if declared.startswith("uint") else (-bound, bound)
        self.observation_space = spaces.Box(low, high, tuple(shape), np.dtype(declared).type)
        self.unit, self.offset, self.given = np.array(unit), offset, given or declared

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.look(), {}

    def step(self, action):
        reward = float(action == self.cue)
        self.steps += 1
        return self.look(), reward, self.steps >= 10, False, {}

    def look(self):
        self.cue = self.draw()
        seen = np.zeros(self.observation_space.shape)
        seen[self.cue] = self.unit[self.cue] if self.unit.ndim else self.unit
        return (seen + self.offset).astype(self.given)

    def draw(self):
        return int(self.np_random.integers(3))


class SpoilsLater(Sign):
    def __init__(self, value):
        super().__init__((3, 8, 8), declared="uint8")
        self.value = value

    def look(self):
        return np.full((3, 8, 8), self.value) if self.steps else super().look()


class NoReward(Sign):
    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, None, *rest


class MaskInObservation(Sign):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(
            observation=spaces.Discrete(3), action_mask=spaces.Box(0, 1, (3,), np.int8)
        )

    def look(self):
        self.cue = self.draw()
        return {"observation": self.cue, "action_mask": np.eye(3, dtype=np.int8)[self.cue]}


class Wrapped(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(Sign())


class Curriculum(Sign):
    level = 0

    def reset(self, *, seed=None, options=None):
        self.level += 1
        return super().reset(seed=seed)

    def draw(self):
        return (super().draw() + self.steps * self.level) % 3


class ReadsOn(Sign):
    def __init__(self):
        super().__init__()
        self.data = itertools.cycle([0, 1, 1, 2, 0, 2, 2])

    def draw(self):
        return next(self.data) if self.steps else 0


class SeededOnce(Sign):
    def __init__(self):
        super().__init__()
        self.noise = random.Random(1)

    def draw(self):
        return self.noise.randrange(3) if self.steps else 0


class Unseeded(Sign):
    def draw(self):
        return random.randrange(3)


class SeedsGlobally(Unseeded):
    def reset(self, *, seed=None, options=None):
        random.seed(seed)
        return super().reset(seed=seed)


class SharesState(Sign):
    board = np.zeros(1, int)

    def draw(self):
        self.board[0] = self.board[0] * bool(self.steps) + super().draw()
        return self.board[0] % 3


class EveryOtherStep(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


_ONLY = Sign()


def shared():
    return TimeLimit(_ONLY, 10)


def skipping_car():
    return EveryOtherStep(gymnasium.make("MountainCar-v0"))


gymnasium.register("Wrapped-v0", Wrapped)
