"""Environments with real actions, for SAC."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Reach(gymnasium.Env):
    """Steer a point to within `radius` of a goal, which random play hardly ever does."""

    action_space = spaces.Box(-1, 1, (3,))
    observation_space = spaces.Dict(
        dict.fromkeys(
            ["observation", "achieved_goal", "desired_goal"], spaces.Box(-9, 9, (3,), np.float64)
        )
    )

    def __init__(self, radius=0.15, style="batches", ends=False):
        self.radius, self.style, self.ends = radius, style, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 3))
        return self.seen(), {}

    def step(self, action):
        self.place = self.place + 0.3 * action
        reward = float(self.compute_reward(self.place, self.goal, {"cost": 0}))
        return self.seen(), reward, self.ends and not reward, False, {"is_success": not reward}

    def seen(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}

    def compute_reward(self, achieved, desired, info):
        axis = None if self.style == "one at a time" else -1
        cost = info["cost"] if self.style == "needs info" else 0
        return (np.linalg.norm(achieved - desired, axis=axis) < self.radius) - 1.0 - cost


class Dial(gymnasium.Env):
    """Only turning nearly all the way, at every step, opens it."""

    action_space = spaces.Box(0, 10, (1,))
    observation_space = spaces.Tuple([spaces.Discrete(7, start=2), spaces.Box(0, 1, (1,))])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turns = 0
        return (2, np.zeros(1, np.float32)), {}

    def step(self, action):
        self.turns += 1
        slipped, seen = action[0] < 8, (2 + self.turns, np.zeros(1, np.float32))
        return seen, float(self.turns == 6 and not slipped), slipped or self.turns == 6, False, {}


class Echo(gymnasium.Env):
    """An episode is one step, whose best action is what it shows, in very small units."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.uniform(-0.8, 0.8, 1)
        return 1e6 + 1e-4 * self.wanted, {}

    def step(self, action):
        return np.full(1, 1e6), -1e4 * float(abs(action - self.wanted)[0]), True, False, {}


gymnasium.register("Reach-v0", Reach, max_episode_steps=16)
gymnasium.register("Dial-v0", Dial)
gymnasium.register("Echo-v0", Echo)
