"""Whether a real MiniGrid task was solved, whatever its wrappers make of its rewards."""

from typing import Any


def watch_for_success(env: Any) -> None:
    """Keep in `_kinlore_solved` whether the last step solved the task."""
    task = env.unwrapped
    own_step = task.step

    def step(action: Any) -> Any:
        result = own_step(action)
        _, reward, terminated, *_ = result
        # A subclass may add a bonus to every step, the one into lava too.
        in_lava = terminated and getattr(task.grid.get(*task.agent_pos), "type", 0) == "lava"
        task._kinlore_solved = bool(terminated and reward > 0 and not in_lava)
        return result

    task.step, task._kinlore_solved = step, False


def was_solved(env: Any) -> bool:
    return bool(env.unwrapped._kinlore_solved)
