"""Vector environments as a user might write them."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import AutoresetMode, VectorEnv
from toy_envs import Corridor


class Corridors(VectorEnv):
    """With `slippery`, a step draws from the one generator that all copies share."""

    single_observation_space = spaces.Box(0, 100, (1,))
    single_action_space = spaces.Discrete(3)

    def __init__(self, num_envs, mode="NextStep", max_episode_steps=9, slippery=False):
        self.num_envs, self.limit, self.slippery = num_envs, max_episode_steps, slippery
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.places, self.ages = np.zeros((2, num_envs), int)
        self.ended = np.zeros(num_envs, bool)
        self.seen = np.zeros((num_envs, 1), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.restart((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        return self.look(), {}

    def restart(self, rows):
        self.places[rows] = self.np_random.integers(2, size=rows.sum())
        self.ages[rows], self.ended[rows] = 0, False

    def look(self):
        self.seen[:, 0] = self.places
        return self.seen

    def step(self, actions):
        mode, waiting = self.metadata["autoreset_mode"], self.ended.copy()
        assert mode is AutoresetMode.NEXT_STEP or not waiting.any()
        slips = self.np_random.random(self.num_envs) < 0.3 if self.slippery else False
        self.places = np.maximum(0, self.places + np.where((actions == 2) & ~np.bool(slips), 1, -1))
        self.ages += 1
        self.restart(waiting)
        won, cut = self.places == 3, self.ages >= self.limit
        self.ended, infos = won | cut, {"is_success": won}
        if mode is AutoresetMode.SAME_STEP:
            infos = {"final_obs": self.look().copy(), "final_info": infos}
            self.restart(won | cut)
        return self.look(), won.astype(float), won, cut, infos


class Pole(CartPoleEnv):
    """A subclass gets no twin."""


def make_many(**arguments):
    return Corridors(**arguments)


def three(mode):
    return Corridors(3, mode)


def in_processes():
    return gymnasium.vector.AsyncVectorEnv([lambda: Corridor(2), lambda: Corridor(3)])


gymnasium.register("Corridors-v0", vector_entry_point=Corridors, max_episode_steps=7)
