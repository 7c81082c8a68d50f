"""The `confirm` unit replays a design study's claims, or first surveys its problems."""

from typing import TYPE_CHECKING, Literal

from kinlore.config.record import Record
from kinlore.units.kinds.base import DISCOVERIES_FILE, Hash, Manifest, Task

if TYPE_CHECKING:
    from kinlore.units.conf import UnitConf


class Ending(Record):
    """What the environment said of a replayed episode. The discoveries' file has one for each."""

    solved: bool
    name: str | None
    solution: str | None
    drawing: str | None  # SVG


class ConfirmResult(Manifest):
    kind: Literal["confirm"] = "confirm"
    objection: str | None = None  # To the first claim that failed, or to the environment.
    names: tuple[str | None, ...] = ()  # Of the problems, after a survey.
    new_copies: bool = False


class ConfirmTask(Task):
    result, label = ConfirmResult, "verifying"

    kind: Literal["confirm"] = "confirm"
    claims: Hash | None = None  # Without any, it surveys.
    counts: Hash | None = None  # Of their finder's edits. They join the model if the claims hold.

    def inputs(self) -> list[str]:
        return [blob for blob in (self.claims, self.counts) if blob]

    def is_complete(self, conf: "UnitConf", result: ConfirmResult) -> bool:
        return (DISCOVERIES_FILE in result.files) == bool(self.claims)
