"""A3C (arXiv 1602.01783): the unit's process and its helpers each play, and update one network.

The leader deals the steps out in small orders, so the unit ends on its target exactly.
"""

import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from kinlore.base.subproc import Helper, HelperDied, Message
from kinlore.envs.registry import open_batch
from kinlore.learn.algorithms.a3c import SharedState
from kinlore.learn.networks.actor_critic import use_one_thread
from kinlore.units.conf import LearnTask
from kinlore.units.runners.job import Job
from kinlore.units.runners.learn_group import Lesson
from kinlore.units.runners.subproc_pool import helpers_for

_ORDERS_AHEAD = 2  # So that a helper has its next order before the leader has read its last reply.
_ROLLOUTS_PER_ORDER = 4
_WAIT_SECONDS = 0.01


def lead(job: Job, lesson: Lesson) -> None:
    with helpers_for(job, "a3c", job.cores - 1) as helpers:
        _Leader(job, lesson, helpers).run()


class _Leader:
    def __init__(self, job: Job, lesson: Lesson, helpers: list[Helper]) -> None:
        self._job, self._lesson, self._trainer = job, lesson, lesson.trainer
        # The steps of each request that a helper has yet to answer. The first two ask for none.
        self._orders = {helper: deque([0, 0]) for helper in helpers}
        self._shared = SharedState(
            _shared_file(job), self._trainer, leads=True, lock=job.conf.settings.learner.lock,
            while_waiting=self._drop_the_silent,
        )  # fmt: skip
        names = [pupil.name for pupil in lesson.pupils]
        for number, helper in enumerate(helpers, 1):
            helper.send("join", agents=names, number=number, steps_taken=self._trainer.steps_taken)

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
            self._shared.bring_home()
        updates = (trainer.steps_taken - first_step) / self._job.conf.settings.learner.rollout_size
        rate, processes = updates / max(time.monotonic() - started, 1e-9), len(self._orders) + 1
        for tally in trainer.tallies:
            tally.count({"a3c/updates_per_second": rate, "a3c/processes": processes})

    def _unclaimed(self) -> int:
        return self._lesson.steps_left - sum(map(sum, self._orders.values()))

    def _deal(self) -> None:
        size = self._job.conf.settings.learner.rollout_size
        for helper, orders in self._orders.items():
            while len(orders) < _ORDERS_AHEAD and 0 not in orders:
                # Orders shrink towards the end, so that all finish together.
                share = self._unclaimed() // (size * _ORDERS_AHEAD * (len(self._orders) + 1))
                if not (rollouts := min(share, _ROLLOUTS_PER_ORDER)):
                    break
                orders.append(rollouts * size)
                helper.send("learn", rollouts=rollouts)

    def _take_replies(self) -> None:
        for helper, orders in list(self._orders.items()):
            try:
                while reply := helper.poll():
                    self._trainer.steps_taken += orders.popleft()
                    if "sums" in reply.header:
                        self._trainer.add_to_tallies(reply.arrays, reply.header["sums"])
                        self._trainer.env.episodes_cut += reply.header["cut"]
                    self._lesson.replay_steps += reply.header.get("replay_steps", 0)
            except HelperDied as death:
                self._drop(helper, str(death))
        self._drop_the_silent()

    def _drop_the_silent(self) -> None:
        """A frozen helper may hold the lock, which ending it frees."""
        patience = self._job.conf.settings.stall_seconds
        for helper, orders in list(self._orders.items()):
            if orders and helper.is_alive and time.monotonic() - helper.heard_at > patience:
                self._drop(helper, f"A helper process was silent for {patience:g} seconds.")
        self._job.control.pulse()

    def _drop(self, helper: Helper, reason: str) -> None:
        helper.close()
        self._orders.pop(helper, None)
        print(reason, "The others take over its steps.", file=sys.stderr)

    def _save(self) -> None:
        self._shared.bring_home()
        self._lesson.save()


def assist(job: Job, opened: ExitStack) -> Callable[[Message], Message]:
    """The helper's side."""
    task = job.conf.task
    assert isinstance(task, LearnTask)
    use_one_thread()
    learner, joined = job.conf.settings.learner, list[tuple[Lesson, SharedState]]()

    def join(agents: list[str], number: int, steps_taken: int, **_: object) -> Message:
        pupils = [pupil for pupil in task.agents if pupil.name in agents]
        env = opened.enter_context(open_batch(job.recipe, len(pupils) * learner.num_envs))
        lesson = Lesson(job, pupils, env, helper=number)
        lesson.trainer.steps_taken = steps_taken
        shared = SharedState(
            _shared_file(job), lesson.trainer, leads=False, lock=learner.lock,
            while_waiting=job.control.pulse,
        )  # fmt: skip
        joined.append((lesson, opened.enter_context(closing(shared))))
        return Message({}, {"replay_steps": lesson.replay_steps})

    def reply_to(request: Message) -> Message:
        if request.header["call"] == "join":
            return join(**request.header)
        lesson, shared = joined[0]
        trainer, cut = lesson.trainer, lesson.trainer.env.episodes_cut
        for _ in range(request.header["rollouts"]):
            shared.learn_once(learner.rollout_size)
        arrays, sums = trainer.tally_contents()
        for tally in trainer.tallies:
            tally.clear()
        return Message(arrays, {"sums": sums, "cut": trainer.env.episodes_cut - cut})

    return reply_to


def _shared_file(job: Job) -> Path:
    job.folder.checkpoints.mkdir(exist_ok=True)
    return job.folder.checkpoints / "shared.bin"
