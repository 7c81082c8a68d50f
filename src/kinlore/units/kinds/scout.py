"""The `scout` unit surveys an environment, or searches its seeds for successes."""

from typing import TYPE_CHECKING, Literal

from kinlore.base.tensors import pack, unpack
from kinlore.corpus.explore.frontier_merge import VERIFYING_SHARE, checked_report
from kinlore.corpus.random_baseline import Baseline
from kinlore.corpus.trail import MOST_MARKS
from kinlore.units.kinds.base import (
    DISCOVERIES_FILE,
    FRONTIER_FILE,
    Files,
    Hash,
    Manifest,
    Task,
    checked_claims,
    require,
)

if TYPE_CHECKING:
    from kinlore.units.conf import UnitConf


class ScoutResult(Manifest):
    kind: Literal["scout"] = "scout"
    baseline: Baseline | None = None
    replay_problem: str | None = None
    solved: int = 0  # By search. Each of those seeds gave a discovery.
    tried: int = 0
    solved_by_policy: int = 0
    trail: tuple[int, ...] = ()
    lacked_kernels: bool = False
    exhausted: bool = False
    left_off: tuple[int, bool] | None = None  # The frontier's seed, and whether its cells are fine.


class ScoutTask(Task):
    result, label, shareable = ScoutResult, "scouting", True

    kind: Literal["scout"] = "scout"
    seed: int
    baseline: Baseline | None = None  # Without one, the unit surveys the environment to make it.
    wanted: int | None = None  # It stops early once it has solved this many seeds.
    frontier: Hash | None = None  # Where earlier scouts left off.
    first_seed: int | None = None  # Without a frontier, the episode that it searches first.
    steps_per_seed: int | None = None  # It moves on from a seed that has had this many.
    policy: Hash | None = None  # The checkpoint of the agent that it starts from.
    reach: int = 0  # The usual length of the paths that scouts have found.

    def inputs(self) -> list[str]:
        return [blob for blob in (self.frontier, self.policy) if blob]

    def is_complete(self, conf: "UnitConf", result: ScoutResult) -> bool:
        ended_early = result.exhausted or result.replay_problem or result.solved == self.wanted
        on_target = (
            result.env_steps <= conf.steps if ended_early else result.env_steps == conf.steps
        )
        return on_target and (result.left_off is not None) == (FRONTIER_FILE in result.files)

    def validated(
        self, conf: "UnitConf", result: ScoutResult, files: Files, inputs: Files
    ) -> tuple[Manifest, Files]:
        result = result.model_copy(update={"replay_problem": None})
        require(self.is_complete(conf, result), "it misses its target")
        given = unpack(inputs[self.frontier])[1] if self.frontier else {}
        seeds, kept = conf.assigned_seeds or (), {}

        def is_assigned(seed: int) -> bool:
            return seed in seeds or seed in (self.first_seed, given.get("seed"))

        most = min(self.wanted or conf.steps, result.env_steps)
        require(0 <= result.solved <= most, "it claims more successes than it can have had")
        if DISCOVERIES_FILE in files:
            claims = files[DISCOVERIES_FILE]
            kept[DISCOVERIES_FILE] = checked_claims(
                conf, claims, is_assigned, result.solved, conf.steps
            )
        if result.left_off:
            require(is_assigned(result.left_off[0]), "it searched a seed that it was not given")
            longest = conf.settings.max_episode_steps
            arrays, header = checked_report(
                files[FRONTIER_FILE], conf.facts.action, longest=longest,
                most_replayed=int(VERIFYING_SHARE * conf.steps) + longest,
            )  # fmt: skip
            require(
                (header["seed"], header["fine"]) == result.left_off, "its frontier is another's"
            )
            searched = given.get("steps", 0) + conf.steps
            require(header["steps"] <= searched, "its frontier has more steps than it took")
            kept[FRONTIER_FILE] = pack(arrays, header)
        counted = 0 <= result.solved_by_policy <= result.tried <= result.env_steps + 1
        require(counted, "it claims more seeds than it can have tried")
        fields = {"solved", "tried", "solved_by_policy", "exhausted", "left_off", "lacked_kernels"}
        return ScoutResult(
            **result.model_dump(include=fields), trail=result.trail[:MOST_MARKS]
        ), kept
