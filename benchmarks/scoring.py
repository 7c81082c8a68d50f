"""Score an agent as its user would: through `load_agent`, in the stock environment."""

import os
import platform
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import gymnasium

import kinlore

Policy = Callable[[Any, dict[str, Any]], Any]  # From an observation and its info to an action.


def play(env: gymnasium.Env, policy: Policy, episodes: int) -> list[float]:
    """Return the returns from seeds 0, 1, ..., which no study trains or ranks on."""
    returns = []
    for seed in range(episodes):
        (observation, info), total, ended = env.reset(seed=seed), 0.0, False
        while not ended:
            observation, reward, terminated, truncated, info = env.step(policy(observation, info))
            total, ended = total + float(reward), terminated or truncated
        returns.append(total)
    return returns


def score_workspace(workspace: str, episodes: int) -> list[float]:
    agent = kinlore.load_agent(workspace)
    agent.reset(seed=0)
    return play(
        agent.make_env(), lambda seen, info: agent.act(seen, mask=info.get("action_mask")), episodes
    )


def train_and_score(
    study: str, settings: dict[str, Any], episodes: int, workers: int | None = None
) -> tuple[Any, list[float]]:
    """Return the study's status, and its best agent's returns."""
    with tempfile.TemporaryDirectory() as workspace:
        status = kinlore.train(
            study, workspace=workspace, settings=settings, workers=workers, quiet=True
        )
        return status, score_workspace(workspace, episodes)


def describe_machine() -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "gymnasium", "minigrid"))
    cores = f"{os.cpu_count()} {platform.machine()} cores"
    return f"{cores}, Python {platform.python_version()}, {packages}"
