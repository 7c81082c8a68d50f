"""The `evaluate` unit scores agents on given seeds."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from kinlore.config.environment import EnvFacts
from kinlore.config.fused import why_not_fused
from kinlore.config.settings import Settings
from kinlore.units.kinds.base import Hash, Manifest, Task

if TYPE_CHECKING:
    from kinlore.units.conf import UnitConf


Episodes = dict[str, tuple[float, ...]]  # Each metric's value in each episode.


class EvaluateResult(Manifest):
    kind: Literal["evaluate"] = "evaluate"
    episodes: Episodes = Field(default_factory=dict)
    rivals: dict[str, Episodes] = Field(default_factory=dict)


class EvaluateTask(Task):
    result, label, needs_torch = EvaluateResult, "evaluating", True

    kind: Literal["evaluate"] = "evaluate"
    agent: str
    checkpoint: Hash
    first_seed: int
    episodes: int
    deterministic: bool = False
    rivals: dict[str, Hash] = Field(default_factory=dict)  # More agents, for the same seeds.

    @classmethod
    def uses_torch(cls, settings: Settings, facts: EnvFacts) -> bool:
        return bool(why_not_fused(settings.learner, facts))

    def inputs(self) -> list[str]:
        return [self.checkpoint, *self.rivals.values()]

    def is_complete(self, conf: "UnitConf", result: EvaluateResult) -> bool:
        played = [
            len(each.get("return", ())) for each in (result.episodes, *result.rivals.values())
        ]
        return set(played) == {self.episodes} and result.rivals.keys() == self.rivals.keys()
