"""The `merge` unit: move the common start by its members' changes, none counting for too much."""

from collections.abc import Iterator

from kinlore.base.tensors import Array, pack, unpack
from kinlore.population.diloco.outer_step import capped, merge, shifted
from kinlore.units.kinds.base import checkpoint_file
from kinlore.units.kinds.merge import MergeResult, MergeTask
from kinlore.units.runners.job import Job


def run_merge(job: Job, task: MergeTask) -> MergeResult:
    job.control.watch.switch("learning")

    def read(blob: str) -> dict[str, Array]:
        job.control.pulse()
        return unpack(job.folder.read_input(blob))[0]

    start = read(task.start)
    trained = unpack(job.folder.read_input(task.members[0].changes[-1][1]))[1]["trained"]

    def members() -> Iterator[dict[str, Array]]:
        for member in task.members:
            changes = ((read(base), read(end)) for base, end in member.changes)
            yield read(member.changes[-1][1]) | shifted(start, changes, trained)

    # Only the mean: changes arrive a generation late, and a longer step would then oscillate.
    merged = merge(start, capped(start, members), trained=())
    return MergeResult(files=job.folder.write_output(checkpoint_file(task.agent), pack(merged, {})))
