"""The extra processes of a unit that has more than one core."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from kinlore.base.errors import WorkError
from kinlore.base.subproc import Subproc
from kinlore.units.runners.job import Job

# An environment's helpers never import PyTorch, so the two roles do not share processes.
Role = Literal["environment", "a3c"]
# Kept from unit to unit, since starting one can take longer than a unit does.
_idle: defaultdict[Role, list[Subproc]] = defaultdict(list)


@contextmanager
def subprocs_for(job: Job, role: Role, count: int) -> Iterator[list[Subproc]]:
    """Each is told of the unit. Its reply to that is the first that the caller receives."""
    _idle[role] = [subproc for subproc in _idle[role] if subproc.is_alive]
    subprocs = [_idle[role].pop() if _idle[role] else Subproc() for _ in range(count)]
    try:
        for subproc in subprocs:
            subproc.send("begin", unit=str(job.folder.path.resolve()), role=role)
        yield subprocs
        for subproc in subprocs:
            with contextlib.suppress(WorkError):  # The unit's work is done, with or without it.
                if not subproc.pending:
                    subproc.send("end")
                    subproc.receive(job.control.pulse)
                    _idle[role].append(subproc)
    finally:
        for subproc in set(subprocs) - set(_idle[role]):
            subproc.close()


def retire_subprocs() -> None:
    """Let them close the environments that they kept warm, and end them."""
    subprocs = [subproc for role in list(_idle) for subproc in _idle.pop(role)]
    for subproc in subprocs:
        subproc.send("retire")
    for subproc in subprocs:
        with contextlib.suppress(WorkError):
            subproc.receive(lambda: None)
        subproc.close()
