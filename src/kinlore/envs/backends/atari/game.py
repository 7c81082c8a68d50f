"""An Atari game as a Gymnasium environment: kinlore's frames, and ALE's own sticky actions."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from kinlore.base.errors import InputError, brief
from kinlore.base.tensors import Array
from kinlore.config.atari import FIRST_ACTIONS, FRAME_SKIP, NEW_LIFE_ACTIONS, sticky_chance
from kinlore.config.settings import EnvSettings
from kinlore.envs.backends.atari.console import SIDE, Console


class AtariGame(gymnasium.Env[Array, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // FRAME_SKIP}  # noqa: RUF012

    def __init__(self, settings: EnvSettings, render_mode: str | None, limit: int | None) -> None:
        self._sticky, self._noops = sticky_chance(settings), settings.atari.noop_frames
        if type(self._sticky) not in (int, float) or not 0 <= self._sticky < 1:
            raise InputError(
                f"repeat_action_probability must be from 0 to under 1, not {brief(self._sticky)}."
            )
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"An Atari game renders as 'rgb_array', not as {brief(render_mode)}.")
        self.console, self.render_mode = Console(settings, limit, self._sticky), render_mode
        self._frames = np.zeros((settings.atari.frame_stack, SIDE, SIDE), np.uint8)
        self._fires = settings.atari.fire_on_reset and self.console.has_fire
        self._fires_each_life = self._fires and settings.atari.episodic_life
        self.observation_space = spaces.Box(0, 255, self._frames.shape, np.uint8)
        self.action_space = spaces.Discrete(len(self.console.actions))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._frames[:] = (
            self.console.reset_as_stock(seed) if self._sticky else self.console.reset()
        )
        noops = [0] * int(self.np_random.integers(self._noops // FRAME_SKIP + 1))
        for action in (*noops, *(FIRST_ACTIONS if self._fires else ())):
            self._play(action)
        return self._frames.copy(), self._info()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        lives = self.console.ale.lives()
        reward, terminated, truncated = self._play(int(action))
        if self._fires_each_life and self.console.ale.lives() < lives:
            for forced in NEW_LIFE_ACTIONS:
                more, terminated, truncated = self._play(forced)
                reward += more
        return self._frames.copy(), reward, terminated, truncated, self._info()

    def _play(self, action: int) -> tuple[float, bool, bool]:
        frame, reward, terminated, truncated = self.console.step(action)
        self._frames = np.concatenate([self._frames[1:], frame[None]])
        return reward, terminated, truncated

    def render(self) -> Any:
        return self.console.ale.getScreenRGB() if self.render_mode else None

    def _info(self) -> dict[str, Any]:
        return {"lives": self.console.ale.lives()}
