"""The calls that a worker makes on a coordinator. Each can be repeated safely."""

from typing import Annotated, Protocol

from pydantic import AfterValidator, Field, StringConstraints

from kinlore.base.errors import WorkError, printable
from kinlore.config.record import Record
from kinlore.units.causes import CAUSES, Blame
from kinlore.units.conf import UnitConf
from kinlore.units.kinds.base import Manifest

PROTOCOL_VERSION = 2
MAX_SLOTS = 1024
MAX_SAMPLES = 64
MAX_LOG_CHARACTERS = 16_000

# What a host says of itself is shown to people, so it is short and holds no control codes.
Label = Annotated[str, StringConstraints(max_length=200), AfterValidator(printable)]
Amount = Annotated[int, Field(ge=0, le=2**60)]
Seconds = Annotated[float, Field(ge=0, le=1e12)]


class Gpu(Record):
    index: int = Field(ge=0, le=MAX_SLOTS)
    name: Label
    memory: Amount
    capability: float = Field(ge=0, le=1000)


class Profile(Record):
    """What a host lends."""

    name: Label
    system: Label = ""
    slots: int = Field(ge=1, le=MAX_SLOTS)
    memory: Amount | None = None
    disk: Amount | None = None
    gpus: tuple[Gpu, ...] = Field((), max_length=MAX_SLOTS)  # Slots are dealt among them in turn.
    gpu_slots: int | None = Field(
        None, ge=0, le=MAX_SLOTS
    )  # If only the first have one, and need it.
    studies: tuple[Label, ...] | None = Field(None, max_length=1000)  # If its owner chose some.
    packages: dict[Label, Label] = Field(default_factory=dict, max_length=32)  # Their versions.
    allowed_modules: tuple[Label, ...] = Field((), max_length=100)
    arguments: tuple[Label, ...] = Field((), max_length=100)  # Those that its owner gave values.

    @property
    def states_its_means(self) -> bool:
        """All do but the host of `train`, which takes any unit and whichever GPU it names."""
        return self.memory is not None

    def gpu_of(self, slot: int) -> Gpu | None:
        has_one = self.gpus and (self.gpu_slots is None or slot < self.gpu_slots)
        return self.gpus[slot % len(self.gpus)] if has_one else None


class Lease(Record):
    attempt: int = Field(ge=1)
    unit: int = Field(ge=1)
    conf: UnitConf
    expected_seconds: Seconds | None = None
    progress_seconds: Seconds = 1.0  # How often to report.
    deadline: float | None = None  # By the coordinator's clock, unless progress moves it.


class Idle(Record):
    """The answer to a claim that got no unit."""

    reason: str | None = None  # None if there is simply nothing to do just now.
    wait_seconds: Seconds = 0.0


class Failure(Record):
    # Nobody is to blame for an interruption. A host's fault may not recur; a unit's will.
    blame: Blame
    cause: str
    message: str

    @classmethod
    def of(cls, cause: str, message: str) -> "Failure":
        cause = cause if cause in CAUSES else "unknown"
        return cls(blame=CAUSES[cause].blame, cause=cause, message=message)


INTERRUPTED = Failure.of("interrupted", "The worker was stopped.")
INPUT_LOST = Failure.of("interrupted", "A file of the study was lost, so this unit was called off.")


class Sample(Record):
    """A moment of an attempt. Amounts are bytes, over all of its processes."""

    seconds: Seconds
    resident: Amount
    committed: Amount
    free_memory: Amount  # On the host, or under its owner's limit if that is less.
    free_disk: Amount
    gpu_used: Amount | None = None  # By all programs.
    gpu_free: Amount | None = None
    gpu_percent: int | None = Field(None, ge=0, le=100)


class Evidence(Record):
    """What an attempt used, and what it left behind."""

    exit_status: int | None = Field(None, ge=-(2**32), le=2**32)  # Below zero: a signal's number.
    log: str = Field("", max_length=MAX_LOG_CHARACTERS)
    cpu_seconds: Seconds = 0.0
    wall_seconds: Seconds = 0.0
    peak_resident: Amount = 0
    peak_committed: Amount = 0
    peak_disk: Amount = 0
    samples: tuple[Sample, ...] = Field((), max_length=MAX_SAMPLES)


NO_EVIDENCE = Evidence()


class Unreachable(WorkError):
    """A call may not have arrived, so it should be made again later."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "network")


class Coordinator(Protocol):
    """As one host sees it. Any call may raise Unreachable."""

    def register(self, profile: Profile) -> None:
        """Announce a worker. What it held before a restart can be claimed again at once."""

    def claim(self, slot: int) -> Lease | Idle:
        """Return the slot's lease, which is a new one unless it holds one already."""

    def progress(self, attempt: int, env_steps: int) -> bool:
        """Return whether to go on."""

    def submit(self, attempt: int, manifest: Manifest, evidence: Evidence) -> Failure | None:
        """Hand in a result whose files were put first. Return the reason if it is refused."""

    def fail(self, attempt: int, failure: Failure, evidence: Evidence) -> None: ...

    def get_blob(self, attempt: int, blob: str) -> bytes: ...

    def put_blob(self, attempt: int, data: bytes) -> None: ...
