"""The `merge` unit pools what a group of a served study's agents have learned."""

from typing import TYPE_CHECKING, Literal

from kinlore.config.record import Record
from kinlore.units.kinds.base import FileName, Hash, Manifest, Task, checkpoint_file

if TYPE_CHECKING:
    from kinlore.units.conf import UnitConf


class Member(Record):
    agent: FileName
    units: tuple[int, ...]  # That trained it.
    changes: tuple[tuple[Hash, Hash], ...]  # From each base to the checkpoint that came of it.


class MergeResult(Manifest):
    kind: Literal["merge"] = "merge"


class MergeTask(Task):
    result, label = MergeResult, "merging"

    kind: Literal["merge"] = "merge"
    agent: FileName  # That it makes.
    start: Hash
    members: tuple[Member, ...]

    def inputs(self) -> list[str]:
        changed = (blob for member in self.members for pair in member.changes for blob in pair)
        return list(dict.fromkeys([self.start, *changed]))

    def is_complete(self, conf: "UnitConf", result: MergeResult) -> bool:
        return checkpoint_file(self.agent) in result.files
