"""Stable-Baselines3 with kinlore's networks and settings, and envpool.

As a program, it trains with the settings that it is given as JSON, and prints the recent return.
"""

import json
import sys
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from torch import Tensor, nn

_TEXT_WIDTH = 64
_ARGUMENTS = {
    "rollout_steps": "n_steps",
    "minibatch_size": "batch_size",
    "epochs": "n_epochs",
    "lr": "learning_rate",
    "gamma": "gamma",
    "gae_lambda": "gae_lambda",
    "clip_range": "clip_range",
    "entropy_coef": "ent_coef",
}


class Baselines:
    """`settings` are kinlore's, and must give every key of `_ARGUMENTS`."""

    def __init__(
        self, settings: dict[str, Any], normalise: bool = False, a_process_each: bool = False
    ) -> None:
        torch.set_num_threads(1)
        name, copies, seed = settings["env"], settings["learner.num_envs"], settings.get("seed", 0)
        policy, network = "MlpPolicy", {}
        if name.startswith("ALE/"):
            envs = make_atari_env(
                partial(_atari, name), copies, vec_env_cls=SubprocVecEnv if a_process_each else None
            )
            envs, policy = VecFrameStack(envs, 4), "CnnPolicy"
        elif name.startswith("MiniGrid"):
            envs, policy = make_vec_env(partial(_minigrid, name), copies), "MultiInputPolicy"
            network = {"features_extractor_class": _GridNetwork, "net_arch": []}
        else:
            envs = make_vec_env(partial(gymnasium.make, name), copies)
        self._envs = VecNormalize(envs, gamma=settings["learner.gamma"]) if normalise else None
        arguments = {theirs: settings[f"learner.{ours}"] for ours, theirs in _ARGUMENTS.items()}
        self.model = PPO(
            policy, self._envs or envs, policy_kwargs=network, seed=seed, device="cpu", **arguments
        )
        self.model.set_logger(Logger(None, []))

    def work(self) -> int:
        self.model.learn(1, reset_num_timesteps=False, log_interval=None)
        return self.model.n_envs * self.model.n_steps

    def act(self, observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        seen = self._envs.normalize_obs(observations) if self._envs else observations
        return self.model.predict(seen)[0]


class Envpool:
    def __init__(self, name: str, copies: int) -> None:
        import envpool

        self._envs = envpool.make_gymnasium(name, num_envs=copies, num_threads=1)
        self._envs.reset()
        self._copies, self._rng = copies, np.random.default_rng(0)

    def work(self) -> int:
        self._envs.step(self._rng.integers(7, size=self._copies))
        return self._copies


def _atari(name: str) -> gymnasium.Env:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return gymnasium.make(name, frameskip=1)


def _minigrid(name: str) -> gymnasium.Env:
    from kinlore.envs.codec import encode_text  # Late, to keep it out of the memory on Atari.

    env = gymnasium.make(f"minigrid:{name}")
    sizes = {"image": 147, "mission": _TEXT_WIDTH}
    parts = {key: gymnasium.spaces.Box(-255, 255, (size,)) for key, size in sizes.items()}
    return gymnasium.wrappers.TransformObservation(
        env,
        lambda seen: (
            seen | {"image": seen["image"].ravel(), "mission": encode_text(seen["mission"])}
        ),
        gymnasium.spaces.Dict(parts | {"direction": gymnasium.spaces.Discrete(4)}),
    )


class _GridNetwork(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.Space) -> None:
        super().__init__(space, features_dim=64)
        self.squares = nn.Embedding(11 * 6 * 4, 8)
        self.layers = nn.Sequential(
            nn.Linear(49 * 8 + 4 + _TEXT_WIDTH, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
        )

    def forward(self, seen: dict[str, Tensor]) -> Tensor:
        kind, colour, state = seen["image"].long().view(-1, 49, 3).unbind(2)
        squares = self.squares((kind * 6 + colour) * 4 + state).flatten(1)
        return self.layers(torch.cat([seen["direction"].view(-1, 4), squares, seen["mission"]], 1))


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    model = Baselines(given).model.learn(given["env_steps"], log_interval=None)
    print(np.mean([episode["r"] for episode in model.ep_info_buffer]))
