"""Environments as a user might write them. Each shows one skill or one fault."""

import ctypes
import hashlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """Walk right to the end. Random play hardly ever gets there in time."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 5}
    action_space = spaces.Discrete(3)

    def __init__(self, length=12, render_mode=None):
        self.length, self.render_mode = length, render_mode
        self.observation_space = spaces.Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(2))
        return self.look(), {}

    def step(self, action):
        self.place = max(0, self.place + (1 if action == 2 else -1))
        won = self.place == self.length
        return self.look(), float(won), won, False, {"is_success": won, "place": self.place}

    def look(self):
        return np.array([self.place], np.float32)

    def render(self):
        image = np.zeros((2, self.length + 1, 3), np.uint8)
        image[:, self.place] = 255
        return image


class Lock(Corridor):
    """The way forward changes from place to place, and a wrong step goes back to the start."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Discrete(self.length + 1)

    def step(self, action):
        self.place = self.place + 1 if action == self.place * 2 % 3 else 0
        won = self.place == self.length
        return self.place, float(won), won, False, {"is_success": won}

    def look(self):
        return self.place


class Counter(gymnasium.Env):
    """Counts its steps. It terminates at 3 from an even seed, and is truncated at 4 from an odd."""

    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.even = 0, seed % 2 == 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        ending = (self.even and self.count == 3, self.count == 4)
        return np.array([self.count], np.float32), 1.0, *ending, {}


def burn():
    while True:
        hashlib.sha256(bytes(2**20))  # It lets go of the interpreter's lock.


class Faulty(Corridor):
    """Goes wrong on its third step, once the file `trigger` exists (or always, without one)."""

    def __init__(self, fault, trigger=None):
        super().__init__()
        self.fault, self.trigger, self.steps = fault, trigger, 0
        self.hoard = []
        if fault == "hang in __init__":
            time.sleep(1000)
        if fault == "child":
            self.child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        self.steps += 1
        if self.steps < 3 or (self.trigger and not Path(self.trigger).exists()):
            return observation, reward, terminated, truncated, info
        match self.fault:
            case "raise":
                raise ZeroDivisionError("the simulator broke")
            case "hang":
                time.sleep(1000)
            case "hang in C" | "child" if self.np_random_seed >= 2**30:  # In a unit.
                Path("stuck").touch()
                ctypes.PyDLL(None).sleep(1000)  # Keeps the interpreter's lock.
            case "exit":
                os._exit(0)
            case "nan reward":
                reward = float("nan")
            case "nan observation":
                observation = observation * np.nan
            case "wrong shape":
                observation = np.zeros(3)
            case "old api":
                return observation, reward, terminated, info
            case "print":
                print("chatter")
            case "full disk":
                Path("/dev/full").write_bytes(b"a recording")
            case "litter":
                with Path(tempfile.gettempdir(), "litter").open("ab") as file:
                    file.write(bytes(2**20))
                time.sleep(0.01)
            case "leak":
                self.hoard.append(np.ones(2**21))
                time.sleep(0.01)
            case "sigkill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "threads" if not self.hoard:
                self.hoard = [threading.Thread(target=burn, daemon=True) for _ in range(4)]
                for thread in self.hoard:
                    thread.start()
            case "threads" | "slow":
                time.sleep(0.005)
        return observation, reward, terminated, truncated, info


class Audited(Corridor):
    """Notes in a file whenever a copy is made, stepped or closed."""

    def __init__(self):
        super().__init__()
        self.note("made")

    def step(self, action):
        self.note("step")
        return super().step(action)

    def close(self):
        self.note("closed")

    def note(self, event):
        with Path("audit.txt").open("a") as file:
            print(event, file=file)


class Watched(Faulty):
    """Notes which processes step it, and whether they have PyTorch. Only helpers are faulty."""

    def __init__(self, fault=None):
        in_helper = "subproc_main" in sys.argv[0]
        super().__init__(fault if in_helper else None)
        self.note = Path(f"stepped-{os.getpid()}-{in_helper}")

    def step(self, action):
        if not self.steps:
            self.note.write_text(str("torch" in sys.modules))
        return super().step(action)


class Configured(Corridor):
    def __init__(self, **options):
        super().__init__(options.pop("size"), **options)


class Unseeded(Corridor):
    def look(self):
        return np.array([self.place + random.random()], np.float32)


class Leaky(Corridor):
    """Remembers its last episode, which a seed cannot reproduce."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=seed)

    def look(self):
        return np.array([self.place + self.episodes], np.float32)


class HiddenSwitch(gymnasium.Env):
    """Action 0 waits, 1 throws a switch that cannot be seen, and 2 ends: paid if it was thrown."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.thrown = False
        return 0, {}

    def step(self, action):
        self.thrown |= action == 1
        return 0, float(action == 2 and self.thrown), action == 2, False, {}


class Masked(gymnasium.Env):
    """Two dials with one forbidden choice each. Playing one is an error."""

    observation_space = spaces.MultiDiscrete([3, 4])
    action_space = spaces.MultiDiscrete([3, 4])

    def __init__(self, dead_end=False):
        self.dead_end = dead_end

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.forbidden = self.np_random.integers([3, 4])
        return self.forbidden, {}

    def step(self, action):
        assert (action != self.forbidden).all(), "a masked action was played"
        self.forbidden = self.np_random.integers([3, 4])
        return self.forbidden, float(action.sum()), False, False, {}

    def action_masks(self):
        second = (np.arange(4) != self.forbidden[1]) & (not self.dead_end)
        return np.concatenate([np.arange(3) != self.forbidden[0], second])


class StrictMask(gymnasium.Wrapper):
    """Raises if an action is played that the last `info["action_mask"]` forbade."""

    def reset(self, **kwargs):
        observation, self.info = self.env.reset(**kwargs)
        return observation, self.info

    def step(self, action):
        assert self.info["action_mask"][action], "a masked action was played"
        *result, self.info = self.env.step(action)
        return *result, self.info


OBSERVATIONS = {
    "vector": spaces.Box(-np.inf, np.inf, (3,), np.float64),
    "scalar": spaces.Box(0, 1, ()),
    "table": spaces.Box(-3, 3, (2, 3), np.int32),
    "discrete": spaces.Discrete(4, start=-2),
    "bits": spaces.MultiBinary(5),
    "grey image": spaces.Box(0, 255, (10, 12), np.uint8),
    "large image": spaces.Box(0, 255, (64, 48, 3), np.uint8),
    "planes": spaces.Box(0, 1, (2, 9, 9)),
    "frames": spaces.Box(0, 255, (2, 16, 16, 3), np.uint8),
    "nested": spaces.Dict(
        camera=spaces.Box(0, 255, (8, 8, 1), np.uint8),
        rest=spaces.Tuple((spaces.MultiDiscrete([[2, 3], [4, 5]]), spaces.Text(5))),
    ),
    "sequence": spaces.Sequence(spaces.Discrete(2)),
}
ACTIONS = {
    "discrete": spaces.Discrete(3, start=5),
    "dials": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-1, 0]]),
    "bits": spaces.MultiBinary(3),
    "box": spaces.Box(np.array([0.1, -5], np.float32), np.array([0.3, 100], np.float32)),
    "unbounded": spaces.Box(-np.inf, np.inf, (2, 2), np.float64),
    "integers": spaces.Box(0, 9, (2,), np.int64),
}


class AnySpaces(gymnasium.Env):
    def __init__(self, observation, action):
        self.observation_space, self.action_space = OBSERVATIONS[observation], ACTIONS[action]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation, float(np.sum(action)), False, False, {}


def short_corridor(length=3):
    return gymnasium.wrappers.TimeLimit(Corridor(length), 20)


class Stairs(gymnasium.Env):
    """A long lock with one start, which pays at every fifth step and never ends in a win."""

    observation_space = spaces.Discrete(201)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        right = action == self.place * 2 % 3 and self.place < 200
        self.place += right
        return int(self.place), float(right and self.place % 5 == 0), not right, False, {}


class Cue(gymnasium.Env):
    """Shows a side once, then nothing, and at the last step asks which it was."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.count = int(self.np_random.integers(2)), 0
        return np.array([2 * self.side - 1, 0], np.float32), {}

    def step(self, action):
        self.count += 1
        ended = self.count == 6
        seen = np.array([0, self.count == 5], np.float32)
        return seen, float(ended and action == self.side), ended, False, {}


class Dot(gymnasium.Env):
    """Say in which quarter of a picture the dot is."""

    observation_space = spaces.Box(0, 255, (12, 12, 3), np.uint8)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        row, column = self.np_random.integers(12, size=2)
        self.quarter, self.image = row // 6 * 2 + column // 6, np.zeros((12, 12, 3), np.uint8)
        self.image[row, column] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.quarter), True, False, {}


gymnasium.register("Stairs-v0", Stairs, max_episode_steps=250)
gymnasium.register("Cue-v0", Cue, max_episode_steps=6)
gymnasium.register("Dot-v0", Dot, max_episode_steps=1)
gymnasium.register("Corridor-v0", Corridor, max_episode_steps=30)
gymnasium.register("Lock-v0", Lock, max_episode_steps=30)
gymnasium.register("Counter-v0", Counter)
gymnasium.register("Faulty-v0", Faulty, max_episode_steps=30)
gymnasium.register("Watched-v0", Watched, max_episode_steps=30)
gymnasium.register("Unseeded-v0", Unseeded, max_episode_steps=30)
gymnasium.register("Leaky-v0", Leaky, max_episode_steps=30)
gymnasium.register("HiddenSwitch-v0", HiddenSwitch)
gymnasium.register("Masked-v0", Masked, max_episode_steps=5)
gymnasium.register("AnySpaces-v0", AnySpaces, max_episode_steps=4)
