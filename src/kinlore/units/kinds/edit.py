"""The `edit` unit anneals lists of actions on a design study's problems."""

from typing import TYPE_CHECKING, Literal

from kinlore.base.sizes import MB
from kinlore.base.tensors import pack, unpack
from kinlore.corpus.edit.model import MOST_KEYS, count_arrays, read_counts
from kinlore.envs.codec import action_dtype
from kinlore.units.kinds.base import (
    DISCOVERIES_FILE,
    Files,
    Hash,
    Manifest,
    Task,
    checked_claims,
    require,
)

if TYPE_CHECKING:
    from kinlore.units.conf import UnitConf


COUNTS_FILE = "counts.safetensors"


class EditResult(Manifest):
    kind: Literal["edit"] = "edit"
    solved: int = 0


class EditTask(Task):
    result, label, shareable = EditResult, "editing", True

    kind: Literal["edit"] = "edit"
    seed: int
    chains: tuple[tuple[int, int], ...]  # Each one's problem and steps.
    pools: Hash  # The problems' discoveries, each one's best first.
    model: Hash

    def inputs(self) -> list[str]:
        return [self.pools, self.model]

    def is_complete(self, conf: "UnitConf", result: EditResult) -> bool:
        """Only a success ends a chain early."""
        steps = result.env_steps
        ended_early = 0 < steps < conf.steps and result.solved and DISCOVERIES_FILE in result.files
        return bool(steps == conf.steps or ended_early) and COUNTS_FILE in result.files

    def validated(
        self, conf: "UnitConf", result: EditResult, files: Files, inputs: Files
    ) -> tuple[Manifest, Files]:
        seeds, counts = (
            {seed for seed, _ in self.chains},
            read_counts(unpack(files[COUNTS_FILE])[0]),
        )
        require(len(counts) <= MOST_KEYS, "it reports too many counts")
        require(0 <= result.solved <= len(seeds), "it claims more successes than it can have had")
        has_episode = any(steps >= conf.settings.max_episode_steps for _, steps in self.chains)
        require(DISCOVERIES_FILE in files or not has_episode, "it shows no episode for its steps")
        kept = {COUNTS_FILE: pack(count_arrays(counts), {})}
        if DISCOVERIES_FILE in files:
            claims, most = files[DISCOVERIES_FILE], len(self.chains)
            kept[DISCOVERIES_FILE] = checked_claims(
                conf, claims, seeds.__contains__, most, result.env_steps
            )
        return EditResult(solved=result.solved), kept

    def most_bytes(self, conf: "UnitConf", network_bytes: int) -> int:
        action = conf.facts.action
        steps = min(conf.steps, len(self.chains) * conf.settings.max_episode_steps)
        return steps * action.width * action_dtype(action).itemsize + 2 * MB
