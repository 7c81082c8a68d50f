"""The extra processes of a unit that has more than one core."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from kinlore.base.errors import WorkError
from kinlore.base.subproc import Helper
from kinlore.units.runners.job import Job

# An environment's helpers never import PyTorch, so the two roles do not share processes.
Role = Literal["environment", "a3c"]
# Kept from unit to unit, since starting one can take longer than a unit does.
_idle: defaultdict[Role, list[Helper]] = defaultdict(list)


@contextmanager
def helpers_for(job: Job, role: Role, count: int) -> Iterator[list[Helper]]:
    """Each is told of the unit. Its reply to that is the first that the caller receives."""
    _idle[role] = [helper for helper in _idle[role] if helper.is_alive]
    helpers = [_idle[role].pop() if _idle[role] else Helper() for _ in range(count)]
    try:
        for helper in helpers:
            helper.send("begin", unit=str(job.folder.path.resolve()), role=role)
        yield helpers
        for helper in helpers:
            with contextlib.suppress(WorkError):  # The unit's work is done, with or without it.
                if not helper.pending:
                    helper.send("end")
                    helper.receive(job.control.pulse)
                    _idle[role].append(helper)
    finally:
        for helper in set(helpers) - set(_idle[role]):
            helper.close()


def retire_helpers() -> None:
    """Let them close the environments that they kept warm, and end them."""
    helpers = [helper for role in list(_idle) for helper in _idle.pop(role)]
    for helper in helpers:
        helper.send("retire")
    for helper in helpers:
        with contextlib.suppress(WorkError):
            helper.receive(lambda: None)
        helper.close()
