"""A3C (arXiv 1602.01783): the unit's process and its helpers each play, and update one network.

The leader deals the steps out in small orders, so the unit ends on its target exactly.
"""

import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from kinlore.base.subproc import Message, Subproc, SubprocDied
from kinlore.envs.registry import open_batch
from kinlore.learn.algorithms.a3c import SharedState
from kinlore.learn.backend import on_cpu
from kinlore.units.kinds.learn import LearnTask
from kinlore.units.runners.job import Job
from kinlore.units.runners.learn_group import LearnGroup
from kinlore.units.runners.subproc_pool import subprocs_for

_ORDERS_AHEAD = 2  # So that a helper has its next order before the leader has read its last reply.
_ROLLOUTS_PER_ORDER = 4
_WAIT_SECONDS = 0.01


def lead(job: Job, group: LearnGroup) -> None:
    with subprocs_for(job, "a3c", job.cores - 1) as subprocs:
        _Leader(job, group, subprocs).run()


class _Leader:
    def __init__(self, job: Job, group: LearnGroup, subprocs: list[Subproc]) -> None:
        self._job, self._group, self._trainer = job, group, group.trainer
        # The steps of each request that a helper has yet to answer. The first two ask for none.
        self._orders = {subproc: deque([0, 0]) for subproc in subprocs}
        self._shared = SharedState(
            _shared_file(job), self._trainer, leads=True, lock=job.conf.settings.learner.lock,
            while_waiting=self._drop_the_silent,
        )  # fmt: skip
        names = [spec.name for spec in group.specs]
        for number, subproc in enumerate(subprocs, 1):
            subproc.send("join", agents=names, number=number, steps_taken=self._trainer.steps_taken)

    def run(self) -> None:
        trainer, control = self._trainer, self._job.control
        started, first_step = time.monotonic(), trainer.steps_taken
        with closing(self._shared):
            while any(self._orders.values()) or self._unclaimed() > 0:
                self._deal()
                if self._unclaimed() > 0:
                    self._shared.learn_once(trainer.next_rollout(self._unclaimed()))
                else:
                    with control.watch.phase("waiting"):
                        time.sleep(_WAIT_SECONDS)
                self._take_replies()
                control.safe_point(self._save)
            self._shared.copy_to_trainer()
        updates = (trainer.steps_taken - first_step) / self._job.conf.settings.learner.rollout_size
        rate, processes = updates / max(time.monotonic() - started, 1e-9), len(self._orders) + 1
        for stats in trainer.stats:
            stats.count({"a3c/updates_per_second": rate, "a3c/processes": processes})

    def _unclaimed(self) -> int:
        return self._group.steps_left - sum(map(sum, self._orders.values()))

    def _deal(self) -> None:
        size = self._job.conf.settings.learner.rollout_size
        for subproc, orders in self._orders.items():
            while len(orders) < _ORDERS_AHEAD and 0 not in orders:
                # Orders shrink towards the end, so that all finish together.
                share = self._unclaimed() // (size * _ORDERS_AHEAD * (len(self._orders) + 1))
                if not (rollouts := min(share, _ROLLOUTS_PER_ORDER)):
                    break
                orders.append(rollouts * size)
                subproc.send("learn", rollouts=rollouts)

    def _take_replies(self) -> None:
        for subproc, orders in list(self._orders.items()):
            try:
                while reply := subproc.poll():
                    self._trainer.steps_taken += orders.popleft()
                    if "sums" in reply.header:
                        self._trainer.add_to_stats(reply.arrays, reply.header["sums"])
                        self._trainer.env.episodes_cut += reply.header["cut"]
                    self._group.replay_steps += reply.header.get("replay_steps", 0)
            except SubprocDied as death:
                self._drop(subproc, str(death))
        self._drop_the_silent()

    def _drop_the_silent(self) -> None:
        """A frozen helper may hold the lock, which ending it frees."""
        patience = self._job.conf.settings.stall_seconds
        for subproc, orders in list(self._orders.items()):
            if orders and subproc.is_alive and time.monotonic() - subproc.heard_at > patience:
                self._drop(subproc, f"A helper process was silent for {patience:g} seconds.")
        self._job.control.pulse()

    def _drop(self, subproc: Subproc, reason: str) -> None:
        subproc.close()
        self._orders.pop(subproc, None)
        print(reason, "The others take over its steps.", file=sys.stderr)

    def _save(self) -> None:
        self._shared.copy_to_trainer()
        self._group.save()


def assist(job: Job, opened: ExitStack) -> Callable[[Message], Message]:
    """The helper's side."""
    task = job.conf.task
    assert isinstance(task, LearnTask)
    with job.control.loading():
        backend = on_cpu(job.recipe)
    learner, joined = job.conf.settings.learner, list[tuple[LearnGroup, SharedState]]()

    def join(agents: list[str], number: int, steps_taken: int, **_: object) -> Message:
        specs = [spec for spec in task.agents if spec.name in agents]
        env = opened.enter_context(open_batch(job.recipe, len(specs) * learner.num_envs))
        group = LearnGroup(job, specs, env, backend, subproc=number)
        group.trainer.steps_taken = steps_taken
        shared = SharedState(
            _shared_file(job), group.trainer, leads=False, lock=learner.lock,
            while_waiting=job.control.pulse,
        )  # fmt: skip
        joined.append((group, opened.enter_context(closing(shared))))
        return Message({}, {"replay_steps": group.replay_steps})

    def reply_to(request: Message) -> Message:
        if request.header["call"] == "join":
            return join(**request.header)
        group, shared = joined[0]
        trainer, cut = group.trainer, group.trainer.env.episodes_cut
        for _ in range(request.header["rollouts"]):
            shared.learn_once(learner.rollout_size)
        arrays, sums = trainer.stats_contents()
        for stats in trainer.stats:
            stats.clear()
        return Message(arrays, {"sums": sums, "cut": trainer.env.episodes_cut - cut})

    return reply_to


def _shared_file(job: Job) -> Path:
    job.folder.checkpoints.mkdir(exist_ok=True)
    return job.folder.checkpoints / "shared.bin"
