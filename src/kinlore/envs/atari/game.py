"""An Atari game as a Gymnasium environment, just as agents are trained and scored on it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from kinlore.base.errors import InputError, brief
from kinlore.base.tensors import Array
from kinlore.config.atari import FRAME_SKIP, sticky_chance
from kinlore.config.settings import EnvSettings
from kinlore.envs.atari.console import SIDE, Console


class AtariGame(gymnasium.Env[Array, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // FRAME_SKIP}  # noqa: RUF012

    def __init__(self, settings: EnvSettings, render_mode: str | None) -> None:
        self._sticky, self._noops = sticky_chance(settings), settings.atari.noop_frames
        if type(self._sticky) not in (int, float) or not 0 <= self._sticky < 1:
            raise InputError(
                f"repeat_action_probability must be from 0 to under 1, not {brief(self._sticky)}."
            )
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"An Atari game renders as 'rgb_array', not as {brief(render_mode)}.")
        self.console, self.render_mode = Console(settings), render_mode
        self._frames = np.zeros((settings.atari.frame_stack, SIDE, SIDE), np.uint8)
        self._previous = 0
        self.observation_space = spaces.Box(0, 255, self._frames.shape, np.uint8)
        self.action_space = spaces.Discrete(len(self.console.actions))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._frames[:], self._previous = self.console.reset(), 0
        for _ in range(self.np_random.integers(self._noops // FRAME_SKIP + 1)):
            self.step(0)
        return self._frames.copy(), self._info()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self.np_random.random() >= self._sticky:
            self._previous = int(action)
        frame, reward, terminated, truncated = self.console.step(self._previous)
        self._frames = np.concatenate([self._frames[1:], frame[None]])
        return self._frames.copy(), reward, terminated, truncated, self._info()

    def render(self) -> Any:
        return self.console.ale.getScreenRGB() if self.render_mode else None

    def _info(self) -> dict[str, Any]:
        return {"lives": self.console.ale.lives()}
