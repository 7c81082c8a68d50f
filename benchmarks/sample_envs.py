"""Small environments of the kinds that users write, to check the defaults against."""

import math

import gymnasium
import numpy as np
from gymnasium import spaces


class Lock(gymnasium.Env):
    """Press 12 keys in the right order; a wrong one starts over. Random play never opens it."""

    CODE = (2, 0, 3, 3, 1, 0, 2, 1, 3, 0, 0, 2)
    observation_space = spaces.Discrete(len(CODE) + 1)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right = 0
        return self.right, {}

    def step(self, action):
        self.right = self.right + 1 if action == self.CODE[self.right] else 0
        opened = self.right == len(self.CODE)
        return self.right, float(opened), opened, False, {"is_success": opened}


class Drift(gymnasium.Env):
    """Keep a boat near the middle of a river, in plain Python with a vector to look at."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed, self.phase = self.np_random.uniform(-1, 1), 0.0, 0.0
        return self.look(), {}

    def step(self, action):
        self.phase += 0.1
        self.speed = 0.9 * self.speed + 0.05 * (action - 1) + 0.03 * math.sin(self.phase)
        self.place += self.speed
        return self.look(), 1 - abs(self.place) / 3, abs(self.place) > 3, False, {}

    def look(self):
        current = math.sin(self.phase), math.cos(self.phase)
        return np.array([self.place, self.speed, *current], np.float32)


class Reach(gymnasium.Env):
    """Move a point to a goal, with positions in the hundreds and a Dict observation."""

    observation_space = spaces.Dict(
        {name: spaces.Box(0, 1000, (2,)) for name in ("position", "goal")}
    )
    action_space = spaces.Box(-50, 50, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(0, 1000, (2, 2)).astype(np.float32)
        return {"position": self.position, "goal": self.goal}, {}

    def step(self, action):
        self.position = np.clip(self.position + action, 0, 1000)
        distance = float(np.linalg.norm(self.position - self.goal))
        observation = {"position": self.position, "goal": self.goal}
        return observation, -distance, distance < 30, False, {"is_success": distance < 30}


class Catch(gymnasium.Env):
    """Catch a falling ball, seen as a 24 x 24 colour image."""

    observation_space = spaces.Box(0, 255, (24, 24, 3), np.uint8)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball, self.height, self.paddle = int(self.np_random.integers(8)), 0, 4
        return self.draw(), {}

    def step(self, action):
        self.paddle, self.height = min(max(self.paddle + action, 0), 7), self.height + 1
        landed = self.height == 7
        reward = (1.0 if self.ball == self.paddle else -1.0) if landed else 0.0
        return self.draw(), reward, landed, False, {}

    def draw(self):
        squares = np.zeros((8, 8, 3), np.uint8)
        squares[self.height, self.ball, 0] = squares[7, self.paddle, 1] = 255
        return squares.repeat(3, axis=0).repeat(3, axis=1)


class Dials(gymnasium.Env):
    """Set three dials to match a Tuple observation, ten times. The best return is 30."""

    observation_space = spaces.Tuple((spaces.Discrete(5), spaces.MultiDiscrete([3, 4])))
    action_space = spaces.MultiDiscrete([5, 3, 4])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.deal(), {}

    def step(self, action):
        reward = float((action == self.wanted).sum())
        return self.deal(), reward, False, False, {}

    def deal(self):
        self.wanted = self.np_random.integers([5, 3, 4])
        return int(self.wanted[0]), self.wanted[1:]


class Gamble(gymnasium.Env):
    """Take 1 for sure, or a 5% chance of 10. Imitating lucky episodes is the wrong lesson."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = 10.0 * (self.np_random.random() < 0.05) if action else 1.0
        return np.zeros(1, np.float32), reward, True, False, {}


class Vault(gymnasium.Env):
    """Open three doors. Each shows five symbols, and each symbol stands for one of four keys.

    The seed draws the symbols. A door opens, or the episode ends, only after its fifth key, and
    only the last door pays. Random play gets there once in a billion episodes.
    """

    DOORS, CODE, SYMBOLS, KEYS = 3, 5, 300, 4
    MEANINGS = np.random.default_rng(0).integers(KEYS, size=SYMBOLS)
    # The symbol, the door, and the keys that have been typed at it, where 0 is none yet.
    observation_space = spaces.MultiDiscrete([SYMBOLS, DOORS + 1, *[KEYS + 1] * (CODE - 1)])
    action_space = spaces.Discrete(KEYS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.symbols = self.np_random.integers(self.SYMBOLS, size=(self.DOORS + 1, self.CODE))
        self.door, self.typed = 0, []
        return self._look(), {}

    def step(self, action):
        self.typed.append(int(action))
        is_wrong = False
        if len(self.typed) == self.CODE:
            is_wrong = self.typed != self.MEANINGS[self.symbols[self.door]].tolist()
            self.door, self.typed = self.door + (not is_wrong), []
        is_open = self.door == self.DOORS
        return self._look(), float(is_open), is_open or is_wrong, False, {"is_success": is_open}

    def _look(self):
        shown = [key + 1 for key in self.typed] + [0] * (self.CODE - 1 - len(self.typed))
        return np.array([self.symbols[self.door, len(self.typed)], self.door, *shown])


gymnasium.register("Vault-v0", Vault, max_episode_steps=15)
gymnasium.register("Lock-v0", Lock, max_episode_steps=50)
gymnasium.register("Reach-v0", Reach, max_episode_steps=50)
gymnasium.register("Catch-v0", Catch)
gymnasium.register("Dials-v0", Dials, max_episode_steps=10)
gymnasium.register("Gamble-v0", Gamble)
gymnasium.register("Drift-v0", Drift, max_episode_steps=200)
