"""A group of a `learn` unit's agents: from their inputs, through checkpoints, to their outputs."""

import contextlib
import sys
from collections.abc import Sequence

from kinlore.base.errors import WorkError
from kinlore.base.seeds import derive_seed
from kinlore.base.tensors import LEARNED_SECTIONS, Array, pack, prefixed, section, unpack
from kinlore.corpus.discovery import Discovery, pack_discoveries, unpack_discoveries
from kinlore.corpus.retention import within
from kinlore.corpus.verify import verify
from kinlore.envs.batch import BatchEnv
from kinlore.envs.registry import open_for_episodes
from kinlore.learn.algorithms.demonstrations import Replays, replay_corpus
from kinlore.learn.algorithms.trainer import AgentConfig, trainer_class
from kinlore.learn.backend import Backend
from kinlore.units.kinds.base import checkpoint_file
from kinlore.units.kinds.learn import AgentSpec, LearnTask, discoveries_file
from kinlore.units.kinds.replay_upload import without_inherited
from kinlore.units.runners.job import Job

# Replaying an agent's reports should cost well under what playing them did.
_MOST_REPORTED_SHARE = 0.25


class LearnGroup:
    def __init__(
        self, job: Job, specs: Sequence[AgentSpec], env: BatchEnv, backend: Backend,
        subproc: int = 0,
    ) -> None:  # fmt: skip
        """Each of A3C's helpers has a number, and with it streams and episodes of its own."""
        task = job.conf.task
        assert isinstance(task, LearnTask)
        self._job, self.specs = job, specs
        self._saved = checkpoint_file(specs[0].name)
        self.steps = specs[0].target_env_steps - specs[0].start_env_steps  # For each agent.
        self.replay_steps = 0
        configs = [
            AgentConfig(
                seed=derive_seed(spec.seed, "helper", subproc) if subproc else spec.seed,
                hyperparameters=spec.hyperparameters,
                steps_lived=spec.start_env_steps,
                lived_at_end=spec.lived_at_end,
                baseline=task.baseline,
                most_reported=task.most_reported,
            )
            for spec in specs
        ]
        self.trainer = trainer_class(job.recipe, backend)(env, configs, backend)
        self.trainer.seeds = job.conf.assigned_seeds or self.trainer.seeds
        self.trainer.load_states(list(map(self._inherit, specs, self.trainer.states())))
        with job.control.watch.phase("replaying"):
            replays = {blob: self._replay(blob) for blob in {spec.corpus for spec in specs}}
            self.trainer.imitate([replays[spec.corpus] for spec in specs])
        if subproc:
            self.trainer.open_episodes = [{} for _ in specs]
        else:
            self._resume()  # Only now, so that a cut does not change the demonstrations.

    @property
    def steps_left(self) -> int:
        return self.steps - self.trainer.steps_taken

    def save(self) -> None:
        with self._job.control.watch.phase("saving"):
            arrays, sums = self.trainer.stats_contents()
            for index, state in enumerate(self.trainer.states()):
                arrays |= prefixed(str(index), state)
            header = {"steps_taken": self.trainer.steps_taken, "sums": sums}
            self._job.folder.write_checkpoint(self._saved, arrays, header)

    def write_outputs(self) -> dict[str, str]:
        trainer, conf, write = self.trainer, self._job.conf, self._job.folder.write_output
        files: dict[str, str] = {}
        header, most_steps = {"trained": trainer.trained_names()}, self.steps * _MOST_REPORTED_SHARE
        for spec, state, stats in zip(self.specs, trainer.states(), trainer.stats, strict=True):
            sent = without_inherited(conf, state, self.steps) if conf.assigned_seeds else state
            files |= write(checkpoint_file(spec.name), pack(sent, header))
            latest = within(reversed(stats.successes), len(stats.successes), int(most_steps))
            if reported := self._replayable(latest[::-1]):
                files |= write(discoveries_file(spec.name), pack_discoveries(reported))
        return files

    def _replayable(self, found: list[Discovery]) -> list[Discovery]:
        """A device rounds in its own way, so an episode of floats may go otherwise on a CPU."""
        if not found or not self.trainer.backend.hosts_twin or not self._job.conf.facts.twin:
            return found
        with open_for_episodes(self._job.recipe, len(found)) as env:
            verdicts = found if env.exact_state else verify(env, found, tighten=False)
        self.replay_steps += env.steps_taken
        return [verdict for verdict in verdicts if isinstance(verdict, Discovery)]

    def _replay(self, corpus: str | None) -> Replays:
        if corpus is None:
            return []
        discoveries = unpack_discoveries(self._job.folder.read_input(corpus))
        replays, steps = replay_corpus(self._job.recipe, discoveries)
        self.replay_steps += steps
        return replays

    def _resume(self) -> None:
        with contextlib.suppress(ValueError):  # Then start the unit over.
            arrays, header = self._job.folder.read_checkpoint(self._saved)
            if "steps_taken" in header:
                self.trainer.load_states([section(str(i), arrays) for i in range(len(self.specs))])
                self.trainer.add_to_stats(arrays, header["sums"])
                self.trainer.steps_taken = header["steps_taken"]
                print(
                    f"Resumed from a checkpoint at {self.trainer.steps_taken} steps.",
                    file=sys.stderr,
                )

    def _inherit(self, spec: AgentSpec, blank: dict[str, Array]) -> dict[str, Array]:
        def read(blob: str) -> dict[str, Array]:
            return unpack(self._job.folder.read_input(blob))[0]

        if spec.start_env_steps and not (spec.parent or spec.weights):
            raise WorkError(
                f"The agent {spec.name} has lived, but has no checkpoint.", "corrupt_file"
            )
        state = read(spec.parent) if spec.parent else blank
        if not spec.weights:
            return state
        # An exported agent has no optimiser, so that of `state` stays.
        learned = {n: a for n, a in read(spec.weights).items() if n.startswith(LEARNED_SECTIONS)}
        return {n: a for n, a in state.items() if not n.startswith("network/")} | learned
