"""One emulator. Without sticky actions it has no randomness, so executed actions always replay."""

from importlib.metadata import version
from typing import Any

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms
from PIL import Image

from kinlore.base.errors import InputError, brief
from kinlore.base.tensors import Array
from kinlore.config.atari import FRAME_SKIP
from kinlore.config.settings import EnvSettings

SIDE = 84
_MOST_FRAMES = 2**31 - 1
VERSION = f"ale-py {version('ale-py')}"


class Console:
    def __init__(self, settings: EnvSettings, limit: int | None, sticky: float = 0.0) -> None:
        kwargs: dict[str, Any] = gymnasium.spec(settings.env.rpartition(":")[2]).kwargs
        kwargs = kwargs | settings.env_kwargs
        own_limit: int = kwargs["max_num_frames_per_episode"]
        self.frame_limit = min(limit * FRAME_SKIP, _MOST_FRAMES) if limit else own_limit
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.ale = ale = ALEInterface()
        ale.setFloat("repeat_action_probability", sticky)
        ale.setInt("max_num_frames_per_episode", self.frame_limit)
        self._kwargs = kwargs
        self._load()
        full = kwargs["full_action_space"]
        self.actions = ale.getLegalActionSet() if full else ale.getMinimalActionSet()
        self.has_fire = self.actions[1] == Action.FIRE and len(self.actions) > 2
        self._screens = np.stack([ale.getScreenGrayscale()] * 2)
        self._first_frame = self._frame()
        # A second reset_game leaves some games in another state, so episodes start from a copy.
        # Q*bert and Tetris begin mid-frame, which a copy does not capture, and are loaded anew.
        self._start: ALEState | None = ale.cloneState()
        if self._after_one_step() != self._after_one_step():
            self._start = None

    def reset(self) -> Array:
        if self._start is None:
            self._load()
        else:
            self.ale.restoreState(self._start)
        return self._first_frame

    def reset_as_stock(self, seed: int | None) -> Array:
        """Seed the emulator's sticky actions just as ale-py's own environment does."""
        if seed is None:
            self.ale.reset_game()
        else:
            _, own = np.random.SeedSequence(seed).generate_state(2).view(np.int32).tolist()
            self.ale.setInt("random_seed", own)
            self._load()
        self._screens[:] = self.ale.getScreenGrayscale()
        return self._frame()

    def step(self, action: int) -> tuple[Array, float, bool, bool]:
        """Return the frame, the reward, and whether the game is over or out of time."""
        ale, reward = self.ale, 0.0
        for skipped in range(FRAME_SKIP):
            reward += ale.act(self.actions[action])
            if skipped >= FRAME_SKIP - 2:
                ale.getScreenGrayscale(self._screens[skipped % 2])
        return self._frame(), reward, ale.game_over(with_truncation=False), ale.game_truncated()

    def _load(self) -> None:
        ale = self.ale
        rom: Any = roms.get_rom_path(self._kwargs["game"])
        ale.loadROM(rom)
        for name, legal, choose in (
            ("mode", ale.getAvailableModes(), ale.setMode),
            ("difficulty", ale.getAvailableDifficulties(), ale.setDifficulty),
        ):
            if (value := self._kwargs.get(name)) is not None:
                if type(value) is not int or value not in legal:
                    raise InputError(f"env_kwargs.{name} is {brief(value)}; this game has {legal}.")
                choose(value)
        ale.reset_game()

    def _after_one_step(self) -> bytes:
        self.reset()
        return self.step(0)[0].tobytes() + self.ale.getRAM().tobytes()

    def _frame(self) -> Array:
        """Games draw some things on every other screen only, so two are laid over each other."""
        screen = Image.fromarray(np.maximum(*self._screens))
        return np.asarray(screen.resize((SIDE, SIDE), Image.Resampling.BOX))
