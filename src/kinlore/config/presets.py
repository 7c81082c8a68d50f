"""Named studies: an environment, a budget, and as few other settings as will do."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "keycorridor": {"env": "MiniGrid-KeyCorridorS6R3-v0", "env_steps": 10_000_000},
    "cartpole": {"env": "CartPole-v1", "env_steps": 300_000},
    "pendulum": {"env": "Pendulum-v1", "env_steps": 600_000},
    # Pong's rewards are frequent, so there is nothing for a corpus to find.
    "pong": {
        "env": "ALE/Pong-v5",
        "env_steps": 4_000_000,
        "population.size": 2,
        "corpus.enabled": False,
    },
    "montezuma": {
        "env": "ALE/MontezumaRevenge-v5",
        "env_steps": 10_000_000,
        "max_episode_steps": 4500,  # An agent that stands still would play for 27,000.
        "learner.gamma": 0.999,
        "learner.novelty.enabled": True,
    },
}
