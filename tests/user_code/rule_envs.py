"""An environment whose returns are easy to work out, and policies for it."""

import random

import gymnasium
import numpy as np


class Guess(gymnasium.Env):
    """It shows a bit, and pays `prize` for that action. On the test split the other one pays."""

    observation_space = gymnasium.spaces.Dict({"bit": gymnasium.spaces.Discrete(2)})
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, split="train"):
        self.flipped = split == "test"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.prize = int(self.np_random.integers(2)), 1 + seed % 3
        return {"bit": self.bit}, {"answer": self.bit ^ self.flipped}

    def step(self, action):
        is_right = action == self.bit ^ self.flipped
        info = {"is_success": True} if is_right else {}
        return {"bit": 0}, float(is_right * self.prize), True, False, info


def copy(observation):
    print("This must not reach the command's output.")
    return observation["bit"]


def informed(observation, info):
    return np.array(info["answer"])


class Guessing:
    def __call__(self, observation, env):
        return (env.action_space.sample() + random.getrandbits(1) + np.random.randint(2)) % 2


def unseeded(observation):
    return np.random.default_rng().integers(2)


def half(observation):
    return 0.5


def needy(observation, state):
    return 0


def broken(observation):
    return observation["bid"]


def far_too_hard(observation):
    return [100.0]


def first_legal(observation, mask):
    return [mask[:3].argmax(), mask[3:].argmax()]


def forbidden(observation):
    return observation


def paddle_up(observation, env):
    assert env.observation_space.contains(observation)
    return 2
