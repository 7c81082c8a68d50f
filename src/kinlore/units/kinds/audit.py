"""The `audit` unit looks into an untrusted host's result, on a trusted slot."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from kinlore.config.environment import EnvFacts
from kinlore.config.fused import why_not_fused
from kinlore.config.record import Record
from kinlore.config.settings import Settings
from kinlore.units.kinds.base import Hash, Manifest, Task
from kinlore.units.kinds.learn import LearnTask
from kinlore.units.kinds.scout import ScoutTask

if TYPE_CHECKING:
    from kinlore.units.conf import UnitConf


class Learning(Record):
    """Did these weights come of learning?"""

    of: Literal["learn"] = "learn"
    task: LearnTask  # The host's, with one of its agents.
    checkpoint: Hash  # That the host sent for it.

    def inputs(self) -> list[str]:
        return [*self.task.inputs(), self.checkpoint]


class Scouting(Record):
    """Did this scout search?"""

    of: Literal["scout"] = "scout"
    task: ScoutTask
    steps: int  # Its unit's.
    trail: tuple[int, ...]
    solved: int
    claims: Hash | None  # Its discoveries.
    depth: int  # How many of its steps to repeat.
    same_code: bool  # Whether the host has the server's versions.
    exact: bool  # Whether its search must then have gone just as it does here.

    def inputs(self) -> list[str]:
        return [*self.task.inputs(), *filter(None, [self.claims])]


class Replaying(Record):
    """Does the environment still replay? Only then can a host be at fault."""

    of: Literal["replay"] = "replay"
    proved: Hash  # Episodes that it once replayed.
    disputed: Hash | None  # The claims, some of which it did not.
    exact: bool
    accusation: str | None  # What is held against the host if it does.

    def inputs(self) -> list[str]:
        return [blob for blob in (self.proved, self.disputed) if blob]


class AuditResult(Manifest):
    kind: Literal["audit"] = "audit"
    objection: str | None = None  # To the host's work.
    replay_problem: str | None = None


class AuditTask(Task):
    result, label, fails_study = AuditResult, "auditing", False

    kind: Literal["audit"] = "audit"
    question: Learning | Scouting | Replaying = Field(discriminator="of")
    seed: int
    assigned_seeds: tuple[int, int] | None = None  # The host's.

    @classmethod
    def uses_torch(cls, settings: Settings, facts: EnvFacts) -> bool:
        return not settings.only_scouts and bool(why_not_fused(settings.learner, facts))

    def inputs(self) -> list[str]:
        return self.question.inputs()

    def is_complete(self, conf: "UnitConf", result: AuditResult) -> bool:
        return True
