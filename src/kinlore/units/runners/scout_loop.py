"""A `scout` unit's search of one seed after another, with its checkpoints."""

import math
import sys
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from kinlore.base.seeds import TRAINING, stream
from kinlore.base.sizes import MB
from kinlore.base.tensors import Array, prefixed, section, unpack
from kinlore.corpus.discovery import Discovery, pack_discoveries, unpack_discoveries
from kinlore.corpus.explore.cells import can_refine
from kinlore.corpus.explore.frontier import Frontier
from kinlore.corpus.explore.frontier_merge import VERIFYING_SHARE, write_report
from kinlore.corpus.explore.go_explore import Guide, Scout, Search
from kinlore.corpus.explore.opening import open_for_paths
from kinlore.corpus.explore.weak_spots import try_policy
from kinlore.corpus.random_baseline import Baseline, training_seeds
from kinlore.corpus.retention import WANDERING
from kinlore.corpus.verify import verify
from kinlore.envs.batch import BatchEnv
from kinlore.envs.bursts import PlaysBursts
from kinlore.units.kinds.base import DISCOVERIES_FILE, FRONTIER_FILE, checkpoint_file
from kinlore.units.kinds.scout import ScoutResult, ScoutTask
from kinlore.units.runners.job import Job

_EXHAUSTED_SEEDS_TO_GIVE_UP = 2
_CHECKPOINT = checkpoint_file("scout")
_MOST_CHECKPOINT_BYTES = 16 * MB  # Two of them must fit in the least room that a task is given.
_TRIAL_SHARE = 1 / 8  # Of the steps left, the most that the policy plays alone at a time.
_LISTS = ("found", "weak_spots", "best")


@dataclass(slots=True)
class _Tally:
    tried: int = 0
    solved_by_policy: int = 0
    dead_ends: int = 0  # Seeds in a row.
    fine: bool = False  # The next seed's cells.
    is_midway: bool = False  # Whether this seed's search began where the policy had got to.


class ScoutLoop:
    def __init__(self, job: Job, task: ScoutTask, baseline: Baseline, env: BatchEnv) -> None:
        self._job, self._task, self._env, self._rng = job, task, env, stream(task.seed)
        self._seeds = stream(task.seed, "seeds")  # Apart, so that rounding cannot change them.
        self._baseline, self._guide = baseline, self._load_guide()
        self._scout = Scout(env, baseline, self._rng, self._guide)
        # An audit must know, since the search then takes another course.
        job.trail.lacks_kernels = (
            env.recipe.facts.twin and not isinstance(env, PlaysBursts)
        ) or bool(task.policy and task.reach and self._guide is None)
        self._frontier: Frontier | None = None  # None: it is between seeds.
        if task.frontier:
            self._frontier = Frontier.from_bytes(env, job.folder.read_input(task.frontier))
        elif task.first_seed is not None:
            self._frontier = Frontier(task.first_seed)
        self._found: list[Discovery] = []
        self._weak_spots: list[Discovery] = []
        self._tally = _Tally(tried=int(self._frontier is not None))
        self._saves = True

    def run(self) -> ScoutResult:
        env, task, steps = self._env, self._task, self._job.conf.target_env_steps
        write, patience = self._job.folder.write_output, task.steps_per_seed or math.inf
        files: dict[str, str] = {}
        left_off, resumed = None, self._resume()
        while env.steps_taken < steps and len(self._found) != task.wanted and not self._gives_up:
            after = None
            if self._frontier is None:
                if not (self._weak_spots or self._find_weak_spots()):
                    continue
                spot = self._weak_spots.pop(0)
                self._frontier = Frontier(spot.seed, fine=self._tally.fine)
                after, self._tally.is_midway = spot.actions, bool(len(spot))
            frontier = self._frontier
            allowed = int(min(steps - env.steps_taken, patience - frontier.steps))
            search, resumed = resumed or self._scout.begin(frontier, allowed, after), None
            self._scout.go_on(frontier, search, partial(self._safe_point, frontier, search))
            if search.ending == "unfinished" and frontier.steps < patience:
                # A seed that had little of the unit is quicker to search again than to verify.
                if self._baseline.same_start or not self._found or 2 * frontier.steps > steps:
                    report = write_report(env, frontier, int(VERIFYING_SHARE * steps))
                    files, left_off = write(FRONTIER_FILE, report), (frontier.seed, frontier.fine)
                self._found += [search.found] if search.found else []
                break
            self._move_on(frontier, search)
        replay_steps = self._shorten()
        if self._found:
            files |= write(DISCOVERIES_FILE, pack_discoveries(self._found))
        return ScoutResult(
            env_steps=env.steps_taken,
            replay_steps=replay_steps,
            solved=len(self._found),
            tried=self._tally.tried,
            solved_by_policy=self._tally.solved_by_policy,
            exhausted=self._gives_up,
            left_off=left_off,
            trail=self._job.trail.marks,
            lacked_kernels=self._job.trail.lacks_kernels,
            files=files,
        )

    @property
    def _gives_up(self) -> bool:
        return (
            self._task.wanted is not None and self._tally.dead_ends >= _EXHAUSTED_SEEDS_TO_GIVE_UP
        )

    def _load_guide(self) -> Guide | None:
        """A host that cannot run the fused kernels scouts at random."""
        job, env, task = self._job, self._env, self._task
        if task.policy is None or not task.reach:
            return None
        with job.control.loading():
            from kinlore.learn.algorithms.trainer import trainer_class
            from kinlore.learn.backend import Fused, why_no_kernels

            if why_no_kernels():
                return None
        network = section("network", unpack(job.folder.read_input(task.policy))[0])
        policy = trainer_class(job.recipe, Fused()).policy(job.recipe, [network])

        def act(rows: int) -> Array:
            seen = [part[None, :rows] for part in env.observations]
            masks = None if env.masks is None else env.masks[None, :rows]
            actions, _ = policy.act(seen, masks, np.zeros((1, rows, 0), np.float32), self._rng)
            return env.actions.to_executed(actions[0])

        return Guide(act, task.reach)

    def _find_weak_spots(self) -> bool:
        """Without a policy, any seed's start is one."""
        job, env, guide = self._job, self._env, self._guide
        left = job.conf.target_env_steps - env.steps_taken
        fitting = int(_TRIAL_SHARE * left / (WANDERING * guide.reach)) if guide else 0
        count = max(1, min(fitting, env.size))
        seeds = training_seeds(self._seeds, count, job.conf.assigned_seeds or TRAINING).tolist()
        self._tally.tried += count
        if guide is None or not fitting:
            self._weak_spots = [Discovery(seeds[0], env.actions_of(0)[:0], 0.0)]
            return True
        trial = try_policy(env, guide, self._baseline, seeds, self._rng)
        self._weak_spots = trial.weak_spots
        self._tally.solved_by_policy += trial.solved
        reached = env.state_keys(env.rows[:count]).tolist()
        job.trail.note(env.steps_taken, seeds[0], reached, solved=len(self._found))
        if not trial.weak_spots:  # Then no search follows, which would be the place to stop.
            job.control.safe_point(lambda: None)
        return bool(trial.weak_spots)

    def _safe_point(self, frontier: Frontier, search: Search) -> None:
        job, solved = self._job, len(self._found)
        job.trail.note(self._env.steps_taken, frontier.seed, frontier.index, solved=solved)
        job.control.safe_point(partial(self._save, frontier, search))

    def _move_on(self, frontier: Frontier, search: Search) -> None:
        tally, best = self._tally, search.found or self._scout.earned(frontier)
        self._found += [best] if best else []
        dead_end = search.ending == "exhausted" and best is None
        was_midway, tally.is_midway = tally.is_midway, False
        if dead_end and was_midway:  # The policy may have spoiled the episode.
            self._frontier = Frontier(frontier.seed, fine=frontier.fine)
        elif dead_end and not frontier.fine and can_refine(self._env):
            self._frontier = Frontier(frontier.seed, fine=True)
        else:
            tally.dead_ends = tally.dead_ends + 1 if dead_end else 0
            # Where only fine cells gave a success, the next seed will need them too.
            self._frontier, tally.fine = None, frontier.fine and best is not None

    def _shorten(self) -> int:
        """Cut the discoveries' detours, and return the steps that this took."""
        if not self._found:
            return 0
        self._job.control.watch.switch("replaying")
        with open_for_paths(self._job.recipe, len(self._found)) as env:
            verdicts = verify(env, self._found, tighten=True, thorough=True)
        # One that does not replay is claimed as it is, for a verifier to say what is wrong.
        self._found = [
            replace(short, grew_from=found.grew_from) if isinstance(short, Discovery) else found
            for found, short in zip(self._found, verdicts, strict=True)
        ]
        return env.steps_taken

    def _save(self, frontier: Frontier, search: Search) -> None:
        """Past the limit, the last checkpoint that fitted stays."""
        if not self._saves:
            return
        with self._job.control.watch.phase("saving"):
            arrays, frontier_header = frontier.to_checkpoint(self._env)
            arrays = prefixed("frontier", arrays)
            lists = self._found, self._weak_spots, [search.found] if search.found else []
            for name, found in zip(_LISTS, lists, strict=True):
                arrays[name] = np.frombuffer(pack_discoveries(found), np.uint8)
            header = {
                "frontier": frontier_header,
                "leg": [search.began, search.limit, search.unguided_until],
                "steps_taken": self._env.steps_taken,
                "tally": asdict(self._tally),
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
        if "tally" not in header:  # An older version wrote it.
            return None
        env = self._env
        self._frontier = Frontier.from_arrays(env, section("frontier", arrays), header["frontier"])
        lists = (unpack_discoveries(arrays[name].tobytes()) for name in _LISTS)
        self._found, self._weak_spots, best = lists
        env.steps_taken, self._tally = header["steps_taken"], _Tally(**header["tally"])
        self._rng.bit_generator.state, self._seeds.bit_generator.state = header["streams"]
        self._job.trail.restore(header["trail"])
        print(f"Resumed from a checkpoint at {env.steps_taken} steps.", file=sys.stderr)
        began, limit, unguided_until = header["leg"]
        return Search(began, limit, best[0] if best else None, unguided_until)
