"""Named studies. Each is an environment's defaults with a budget that is known to suffice."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "keycorridor": {"env": "MiniGrid-KeyCorridorS6R3-v0", "env_steps": 10_000_000},
    "cartpole": {"env": "CartPole-v1", "env_steps": 300_000},
    "pendulum": {"env": "Pendulum-v1", "env_steps": 600_000},
}
