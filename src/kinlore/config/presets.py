"""Named studies: an environment, a budget, and as few other settings as will do."""

from collections.abc import Mapping
from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "keycorridor": {"env": "MiniGrid-KeyCorridorS6R3-v0", "env_steps": 10_000_000, "stop_at": 0.85},
    "cartpole": {"env": "CartPole-v1", "env_steps": 300_000},
    "pendulum": {"env": "Pendulum-v1", "env_steps": 600_000},
    # Pong's rewards are frequent, so there is nothing for a corpus to find.
    "pong": {
        "env": "ALE/Pong-v5",
        "env_steps": 4_000_000,
        "population.size": 2,
        "corpus.enabled": False,
    },
    "rna": {"env": "kinlore/RNADesign-v0", "objective": "discovery", "env_steps": 20_000_000},
    "montezuma": {
        "env": "ALE/MontezumaRevenge-v5",
        "env_steps": 10_000_000,
        "max_episode_steps": 4500,  # An agent that stands still would play for 27,000.
        "learner.gamma": 0.999,
        "learner.novelty.enabled": True,
    },
}

# A preset's `stop_at` suits only its own task, metric and budget.
_REPLACE_STOP_AT = (
    *("stop_at", "env", "env_steps", "env_kwargs", "wrappers", "max_episode_steps", "objective"),
    *("population.metric", "population.minimize", "corpus.scout_share"),
)


def keeps_own_stop(name: str, overrides: Mapping[str, Any]) -> bool:
    changed = {*overrides, *(key.partition(".")[0] for key in overrides)}
    return "stop_at" in PRESETS[name] and changed.isdisjoint(_REPLACE_STOP_AT)
