"""The settings that kinlore and its peer are both given, and the two as contenders."""

from typing import Any

from duel import Contender

Settings = dict[str, Any]


def settings(env: str, **learner: Any) -> Settings:
    usual = {"lr": 1e-3, "gamma": 0.99, "gae_lambda": 0.95, "clip_range": 0.2, "entropy_coef": 0.01}
    return {"env": env} | {f"learner.{key}": value for key, value in (usual | learner).items()}


_ZOO = {"num_envs": 8, "rollout_steps": 32, "minibatch_size": 256, "epochs": 20}
_ZOO |= {"gamma": 0.98, "gae_lambda": 0.8, "entropy_coef": 0.0}
ZOO = settings("CartPole-v1", **_ZOO)
WIDE = settings("CartPole-v1", **_ZOO | {"num_envs": 256, "minibatch_size": 2048, "epochs": 4})
LUNAR_LANDER = settings(
    "LunarLander-v3", num_envs=16, rollout_steps=1024, minibatch_size=64, epochs=4, lr=3e-4,
    gamma=0.999, gae_lambda=0.98,
)  # fmt: skip
# kinlore's defaults for these two.
PLAIN = settings(
    "sample_envs:Drift-v0", num_envs=16, rollout_steps=64, minibatch_size=256, epochs=8
)
KEYCORRIDOR = settings(
    "MiniGrid-KeyCorridorS6R3-v0",
    num_envs=64,
    rollout_steps=32,
    minibatch_size=512,
    epochs=1,
    lr=2e-3,
)
# The zoo's for Atari, with the network of DQN's paper.
BREAKOUT = settings(
    "ALE/Breakout-v5", num_envs=8, rollout_steps=128, minibatch_size=256, epochs=4, lr=2.5e-4,
    clip_range=0.1,
) | {"learner.network.hidden": [512], "learner.precision": "float32"}  # fmt: skip


def kinlore(given: Settings, agents: int = 1, *, fused: bool = True) -> Contender:
    return Contender("ours:Loop", (given, agents, fused))


def peer(name: str, *arguments: Any) -> Contender:
    return Contender(f"peers:{name}", arguments)
