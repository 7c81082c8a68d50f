"""Cut a `learn` unit to a host's speed. The rest becomes a unit that goes on from the slice."""

from typing import Any

from kinlore.config.settings import Settings
from kinlore.units.kinds.base import Manifest, checkpoint_file
from kinlore.units.kinds.learn import LearnTask

_FIRST_ROLLOUTS = 64  # While no host has been timed.
_UNTIMED_SHARE = 0.25  # Of a usual host's slice, for a host that may be slower.


def slice_steps(
    settings: Settings, agents: int, left: int, own_speed: float | None, usual_speed: float | None
) -> int:
    """Return whole rollouts of every agent, or all that is left if that is little more."""
    rollout, speed = agents * settings.learner.rollout_size, own_speed
    speed = speed or (usual_speed and _UNTIMED_SHARE * usual_speed)
    rollouts = max(1, round(speed * settings.slice_seconds / rollout)) if speed else _FIRST_ROLLOUTS
    return left if left < (rollouts + max(1, rollouts // 4)) * rollout else rollouts * rollout


def cut(task: dict[str, Any], steps: int) -> dict[str, Any]:
    each = steps // len(task["agents"])
    specs = [p | {"target_env_steps": p["start_env_steps"] + each} for p in task["agents"]]
    return task | {"agents": specs}


def rest(whole: LearnTask, manifest: Manifest) -> LearnTask:
    each = manifest.env_steps // len(whole.agents)
    specs = [
        spec.model_copy(
            update={
                "start_env_steps": spec.start_env_steps + each,
                "parent": manifest.files[checkpoint_file(spec.name)],
                "weights": None,
            }
        )
        for spec in whole.agents
    ]
    return whole.model_copy(update={"agents": tuple(specs)})
