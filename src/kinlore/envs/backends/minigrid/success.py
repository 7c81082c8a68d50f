"""Whether a real MiniGrid task was solved, whatever its wrappers make of its rewards."""

from typing import Any

_FLAG = "_kinlore_solved"


def watch_for_success(env: Any) -> None:
    task = env.unwrapped
    own_step = task.step

    def step(action: Any) -> Any:
        result = own_step(action)
        _, reward, terminated, *_ = result
        solved = terminated and reward > 0
        # A subclass may add a bonus to every step, the one into lava too.
        setattr(
            task, _FLAG, solved and getattr(task.grid.get(*task.agent_pos), "type", 0) != "lava"
        )
        return result

    task.step = step


def was_solved(env: Any) -> bool:
    """Whether the last step solved the task."""
    return bool(getattr(env.unwrapped, _FLAG, False))
