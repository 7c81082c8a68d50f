"""The MiniGrid twin's batch, stepped by machine code in place of array operations."""

import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from kinlore.base.errors import WorkError
from kinlore.base.native.records import Packed
from kinlore.base.tensors import Array
from kinlore.envs.backends.compiled_twin import CompiledTwinBatch, blank_moves, checked
from kinlore.envs.backends.minigrid import squares
from kinlore.envs.backends.minigrid.batch import MiniGridBatch
from kinlore.envs.backends.minigrid.records import Copies, Plan, Task, Walk
from kinlore.envs.backends.minigrid.rules import JUDGES
from kinlore.envs.backends.minigrid.twin import TURNS, MiniGridTwin, effects_table
from kinlore.envs.backends.minigrid.view import headings, view_offsets, visibility_tables
from kinlore.envs.batch import EnvRecipe, SavedState, hash_multipliers, hash_rows
from kinlore.envs.bursts import Bursts, Followed, Watched

SOURCE, NAMES = f"{__package__}.kernels", ("step", "play", "retrace", "follow")
_MOST_LANDMARK_BYTES = 13  # For each square.


@functools.cache
def kernels() -> dict[str, Callable[[int, int, int], int]]:
    """Return none where they cannot be used. The first call in an install compiles them."""
    try:
        from kinlore.base.native.loader import load

        folder = Path(__file__).parent
        sources = [*folder.glob("*.py"), folder.with_name("moves.py")]
        return load(SOURCE, NAMES, sources)
    except (ImportError, OSError, WorkError) as error:
        print(f"MiniGrid's twin runs in NumPy, more slowly. {error}", file=sys.stderr)
        return {}


class CompiledBatch(MiniGridBatch, CompiledTwinBatch):
    def __init__(self, recipe: EnvRecipe, size: int, twin: MiniGridTwin) -> None:
        super().__init__(recipe, size, twin)
        seen = dict(zip(twin.parts, self.observations, strict=True))
        self._missions, self._kernels, self._task = seen["mission"], kernels(), _task_of(twin)
        images, directions, moves = seen["image"], seen["direction"], blank_moves(size)
        copies = Copies(self._task, self.state[0], self.lengths, images, directions, moves)
        self._use(self._kernels["step"], copies, moves)
        self._longest_episode = min(self._task.limit, recipe.settings.max_episode_steps)
        self._plans: dict[tuple[int, ...], tuple[Plan, Packed]] = {}

    def observe(self, rows: Array) -> None:
        self.moves.rows[: len(rows)] = self.rows[rows]  # Indexing checks the bounds.
        checked(self._kernel(self._job.address, len(rows), False))
        self._missions[rows] = self.state[1][rows]

    def play_bursts(
        self, starts: Sequence[SavedState], actions: Array, most_steps: int, *, fine: bool
    ) -> Bursts:
        plan, packed = self._plan(*actions.shape[:2])
        snapshots = [start.snapshot or b"" for start in starts]
        with self.recipe.watch.phase("environment"):
            plan.snapshots[:] = np.frombuffer(b"".join(snapshots), np.int32)
            plan.start_totals[:] = [start.total for start in starts]
            plan.start_lengths[:] = [len(start.actions) for start in starts]
            plan.actions[:] = actions[:, :, 0]
            count = checked(self._kernels["play"](packed.address, most_steps, fine))
        self.steps_taken += int(plan.visits[:count].sum())
        self.recipe.pulse()

        def saved_state(index: int) -> SavedState:
            start = starts[burst := plan.origins.item(index)]
            steps = plan.lengths.item(index) - len(start.actions)
            self._kernels["retrace"](packed.address, burst, steps)
            path = np.concatenate((start.actions, actions[burst, :steps]))
            return SavedState(start.seed, path, plan.totals.item(index), plan.grid.tobytes())

        columns = (plan.origins, plan.visits, plan.totals, plan.lengths, plan.ended.view(bool))
        origins, visits, totals, lengths, ended = (column[:count] for column in columns)
        landmarks = plan.landmarks[: count * plan.landmark_bytes[0]].reshape(count, -1)
        return Bursts(origins, visits, totals, lengths, ended, landmarks, saved_state)

    def follow(self, seeds: Sequence[int], paths: Sequence[Array], watched: Watched) -> Followed:
        hashes = watched == "states" and self.exact_state
        sees = watched is not None and not hashes
        task, bounds = self._task, np.cumsum([0, *map(len, paths)])
        count, places = len(paths), bounds[-1] + len(paths)
        with self.recipe.watch.phase("environment"):
            grids, missions = map(np.stack, zip(*map(self._start, seeds), strict=True))
            walk = Walk(
                task, count, self._longest_episode, grids, bounds,
                played=np.zeros(count, np.int64),
                terminated=np.zeros(count, np.uint8),
                actions=np.concatenate(paths, dtype=np.int64).ravel(),
                rewards=np.zeros(bounds[-1]),
                keys=np.zeros(places * hashes, np.int64),
                images=np.zeros((places * sees, task.side, task.side, 3), np.uint8),
                directions=np.zeros(places * sees, np.int64),
                multipliers=hash_multipliers(task.width).view(np.int64),
            )  # fmt: skip
            job = Packed(walk)
            checked(self._kernels["follow"](job.address, hashes, sees))
        self.steps_taken += int(walk.played.sum())
        seen = [walk.keys.view(np.uint64)] if hashes else []
        if sees:
            parts = {"image": walk.images, "direction": walk.directions}
            parts["mission"] = missions.repeat(np.diff(bounds) + 1, axis=0)
            seen = [parts[name] for name in self.twin.parts]
            seen = [hash_rows(seen)] if watched == "states" else seen
        terminated = walk.terminated > 0
        ended = terminated | (walk.played >= self._longest_episode)
        return Followed(walk.played, terminated, ended, walk.rewards, seen)

    def _plan(self, bursts: int, steps: int) -> tuple[Plan, Packed]:
        if (bursts, steps) not in self._plans:
            task, count = self._task, bursts * steps
            snapshot_width = sum(array[0].nbytes for array in self.state) // 4
            plan = Plan(
                task, bursts, steps,
                longest=self._longest_episode,
                snapshots=np.zeros(bursts * snapshot_width, np.int32),
                snapshot_width=snapshot_width,
                start_totals=np.zeros(bursts),
                start_lengths=np.zeros(bursts, np.int64),
                actions=np.zeros((bursts, steps), np.int64),
                origins=np.zeros(count, np.int64),
                visits=np.zeros(count, np.int64),
                totals=np.zeros(count),
                lengths=np.zeros(count, np.int64),
                ended=np.zeros(count, np.uint8),
                landmarks=np.empty(count * task.width * _MOST_LANDMARK_BYTES, np.uint8),
                grid=np.zeros(snapshot_width, np.int32),
                doors=np.zeros(task.width, np.int64),
                landmark_bytes=np.zeros(1, np.int64),
            )  # fmt: skip
            self._plans[bursts, steps] = plan, Packed(plan)
        return self._plans[bursts, steps]


def _task_of(twin: MiniGridTwin) -> Task:
    real, rules, side = twin.real, twin.rules, twin.real.agent_view_size
    seen, passed = visibility_tables(side)
    return Task(
        width=twin.width,
        stride=twin.stride,
        corner=twin.place((0, 0)),
        side=side,
        sees_through_walls=real.see_through_walls,
        judge=JUDGES.index(rules.judge) if rules.judge else -1,
        pickup_toggles=rules.pickup_toggles,
        limit=real.max_steps,
        headings=headings(twin.stride),
        offsets=view_offsets(side, twin.stride),
        turns=TURNS,
        effects=effects_table().view(np.uint8),
        swing=squares.SWING,
        observed=squares.OBSERVED,
        transparent=squares.TRANSPARENT.view(np.uint8),
        portable=squares.PORTABLE.view(np.uint8),
        is_door=squares.IS_DOOR.view(np.uint8),
        door_state=squares.STATE,
        seen=seen,
        passed=passed,
    )
