"""The calls that a worker makes on a coordinator. Each can be repeated safely."""

from dataclasses import dataclass
from typing import Literal, Protocol

from kinlore.config.record import Record
from kinlore.units.conf import Manifest, UnitConf


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerInfo:
    host: str
    studies: tuple[int, ...]  # Those that it works on.


@dataclass(frozen=True, slots=True, kw_only=True)
class Lease:
    attempt: int
    unit: int
    conf: UnitConf


class Failure(Record):
    # Nobody is to blame for an interruption. A host's fault may not recur; a unit's will.
    blame: Literal["none", "host", "unit"]
    cause: str
    message: str


INTERRUPTED = Failure(blame="none", cause="interrupted", message="The worker was stopped.")


class Coordinator(Protocol):
    def register(self, worker: WorkerInfo) -> None:
        """Announce a worker. What it held before a restart can be claimed again at once."""

    def claim(self, worker: WorkerInfo, slot: int) -> Lease | None:
        """Return the slot's lease, which is a new one unless it holds one already."""

    def progress(self, attempt: int, env_steps: int) -> bool:
        """Return whether to go on."""

    def submit(self, attempt: int, manifest: Manifest) -> Failure | None:
        """Hand in a result whose files were put first. Return the reason if it is refused."""

    def fail(self, attempt: int, failure: Failure) -> None: ...

    def get_blob(self, attempt: int, blob: str) -> bytes: ...

    def put_blob(self, attempt: int, data: bytes) -> None: ...
