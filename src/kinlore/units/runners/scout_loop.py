"""A `scout` unit's search of one seed after another, with its checkpoints."""

import math
import sys
from functools import partial

import numpy as np

from kinlore.base.seeds import TRAINING, stream
from kinlore.base.sizes import MB
from kinlore.base.tensors import prefixed, section
from kinlore.corpus.discovery import Discovery, pack_discoveries, unpack_discoveries
from kinlore.corpus.explore.cells import can_refine
from kinlore.corpus.explore.frontier import Frontier
from kinlore.corpus.explore.frontier_merge import VERIFYING_SHARE, write_report
from kinlore.corpus.explore.go_explore import Scout, Search
from kinlore.corpus.random_baseline import Baseline, training_seeds
from kinlore.envs.batch import BatchEnv
from kinlore.units.kinds.base import DISCOVERIES_FILE, FRONTIER_FILE, checkpoint_file
from kinlore.units.kinds.scout import ScoutResult, ScoutTask
from kinlore.units.runners.job import Job

_EXHAUSTED_SEEDS_TO_GIVE_UP = 2
_CHECKPOINT = checkpoint_file("scout")
_MOST_CHECKPOINT_BYTES = 16 * MB  # Two of them must fit in the least room that a task is given.


class ScoutLoop:
    def __init__(self, job: Job, task: ScoutTask, baseline: Baseline, env: BatchEnv) -> None:
        self._job, self._task, self._env, self._rng = job, task, env, stream(task.seed)
        self._seeds = stream(task.seed, "seeds")  # Apart, so that rounding cannot change them.
        self._scout = Scout(env, baseline, self._rng)
        if task.frontier:
            self._frontier = Frontier.from_bytes(env, job.folder.read_input(task.frontier))
        else:
            seed = self._new_seed() if task.first_seed is None else task.first_seed
            self._frontier = Frontier(seed)
        self._found: list[Discovery] = []
        self._dead_ends = 0  # Seeds in a row.
        self._saves = True

    def run(self) -> ScoutResult:
        env, task, steps = self._env, self._task, self._job.conf.target_env_steps
        write, patience = self._job.folder.write_output, task.steps_per_seed or math.inf
        files: dict[str, str] = {}
        left_off, resumed = None, self._resume()
        while env.steps_taken < steps and len(self._found) != task.wanted and not self._gives_up:
            frontier = self._frontier
            allowed = int(min(steps - env.steps_taken, patience - frontier.steps))
            search, resumed = resumed or self._scout.begin(frontier, allowed), None
            self._scout.go_on(frontier, search, partial(self._safe_point, search))
            if search.ending == "unfinished" and frontier.steps < patience:
                self._found += [search.found] if search.found else []
                report = write_report(env, frontier, int(VERIFYING_SHARE * steps))
                files, left_off = write(FRONTIER_FILE, report), (frontier.seed, frontier.fine)
                break
            self._move_on(search)
        if self._found:
            files |= write(DISCOVERIES_FILE, pack_discoveries(self._found))
        return ScoutResult(
            env_steps=env.steps_taken,
            solved=len(self._found),
            exhausted=self._gives_up,
            left_off=left_off,
            trail=self._job.trail.marks,
            files=files,
        )

    @property
    def _gives_up(self) -> bool:
        return self._task.wanted is not None and self._dead_ends >= _EXHAUSTED_SEEDS_TO_GIVE_UP

    def _safe_point(self, search: Search) -> None:
        job, frontier = self._job, self._frontier
        job.trail.note(
            self._env.steps_taken, frontier.seed, frontier.index, solved=len(self._found)
        )
        job.control.safe_point(partial(self._save, search))

    def _move_on(self, search: Search) -> None:
        frontier = self._frontier
        best = search.found or self._scout.earned(frontier)
        self._found += [best] if best else []
        dead_end = search.ending == "exhausted" and best is None
        if dead_end and not frontier.fine and can_refine(self._env):
            self._frontier = Frontier(frontier.seed, fine=True)
            return
        self._dead_ends = self._dead_ends + 1 if dead_end else 0
        # Where only fine cells gave a success, the next seed will need them too.
        self._frontier = Frontier(self._new_seed(), fine=frontier.fine and best is not None)

    def _new_seed(self) -> int:
        return int(training_seeds(self._seeds, 1, self._job.conf.assigned_seeds or TRAINING)[0])

    def _save(self, search: Search) -> None:
        """Past the limit, the last checkpoint that fitted stays."""
        if not self._saves:
            return
        with self._job.control.watch.phase("saving"):
            arrays, frontier = self._frontier.to_checkpoint(self._env)
            arrays = prefixed("frontier", arrays)
            best = [search.found] if search.found else []
            for name, found in (("found", self._found), ("best", best)):
                arrays[name] = np.frombuffer(pack_discoveries(found), np.uint8)
            header = {
                "frontier": frontier,
                "leg": [search.began, search.limit],
                "steps_taken": self._env.steps_taken,
                "dead_ends": self._dead_ends,
                "streams": [rng.bit_generator.state for rng in (self._rng, self._seeds)],
                "trail": self._job.trail.state(),
            }
            self._saves = self._job.folder.write_checkpoint(
                _CHECKPOINT, arrays, header, _MOST_CHECKPOINT_BYTES
            )

    def _resume(self) -> Search | None:
        """Return the search that was under way."""
        try:
            arrays, header = self._job.folder.read_checkpoint(_CHECKPOINT)
        except ValueError:  # Then start the unit over.
            return None
        if "streams" not in header:
            return None
        env = self._env
        self._frontier = Frontier.from_arrays(env, section("frontier", arrays), header["frontier"])
        self._found, best = (unpack_discoveries(arrays[n].tobytes()) for n in ("found", "best"))
        env.steps_taken, self._dead_ends = header["steps_taken"], header["dead_ends"]
        self._rng.bit_generator.state, self._seeds.bit_generator.state = header["streams"]
        self._job.trail.restore(header["trail"])
        print(f"Resumed from a checkpoint at {env.steps_taken} steps.", file=sys.stderr)
        return Search(*header["leg"], *best)
