"""The results of `kinlore doctor`'s checks."""

from typing import Literal

from kinlore.config.record import Record


class LearningPath(Record):
    """How a study learns on this computer."""

    path: Literal["fused", "pytorch", "gpu"] | None  # None if it cannot.
    device: str | None = None
    reason: str


class GpuTest(Record):
    problem: str | None = None  # Why the card failed.
    difference: float | None = None  # From the CPU's update, as a share of that update.
    steps_per_second: float | None = None
    cpu_steps_per_second: float | None = None  # On one core.
    utilisation_percent: float | None = None
    device: str | None = None
    remark: str | None = None  # What did not run as a CUDA graph, and why.
