"""The worker protocol's messages over HTTP. docs/serving.md has the routes."""

from pydantic import Field

from kinlore.config.record import Record
from kinlore.units.kinds import AnyResult
from kinlore.units.protocol import MAX_SLOTS, Amount, Evidence, Failure, Idle, Lease, Profile

PREFIX = "/api/workers"
HOST_HEADER, VERSION_HEADER = "kinlore-host", "kinlore-protocol"
SESSION_HEADER = "kinlore-session"  # New with each start of a worker.
NOT_REGISTERED, FILE_MISSING, IDENTITY_TAKEN = 428, 409, 412  # Statuses


class Registration(Record):
    profile: Profile
    # If another worker turned out to have its identity: that identity, and its own attempts.
    shared_identity: str | None = Field(None, max_length=64)
    attempts: tuple[Amount, ...] = Field((), max_length=MAX_SLOTS)


class Claim(Record):
    slot: int = Field(ge=0, lt=MAX_SLOTS)


class ClaimAnswer(Record):
    lease: Lease | None = None
    idle: Idle = Idle()


class Progress(Record):
    env_steps: Amount


class ProgressAnswer(Record):
    go_on: bool


class Result(Record):
    manifest: AnyResult
    evidence: Evidence


class ResultAnswer(Record):
    refusal: Failure | None


class FailureReport(Record):
    failure: Failure
    evidence: Evidence
