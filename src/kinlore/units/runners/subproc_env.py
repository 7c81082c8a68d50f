"""A unit's environment, stepped by its helpers as well as by itself."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from kinlore.base.subproc import Message
from kinlore.envs.batch import BatchEnv
from kinlore.envs.registry import open_batch, open_real
from kinlore.envs.subproc import SubprocBatch, answer
from kinlore.units.runners.job import Job
from kinlore.units.runners.subproc_pool import subprocs_for


@contextmanager
def open_subproc_batch(job: Job, size: int) -> Iterator[BatchEnv]:
    """Open a batch over as many processes as the unit has cores."""
    with subprocs_for(job, "environment", min(job.cores, size) - 1) as subprocs:
        for subproc in subprocs:
            subproc.receive(job.control.pulse)
        recipe = job.recipe
        with SubprocBatch(recipe, size, subprocs) if subprocs else open_batch(recipe, size) as env:
            yield env


def assist(job: Job, opened: ExitStack) -> Callable[[Message], Message]:
    """The helper's side."""
    envs: list[BatchEnv] = []

    def reply_to(request: Message) -> Message:
        if request.header["call"] != "open":
            return answer(envs[0], request.header["call"], request.arrays)
        envs.append(opened.enter_context(open_real(job.recipe, request.header["size"])))
        return Message({}, {})

    return reply_to
