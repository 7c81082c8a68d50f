"""The worker protocol's messages over HTTP. docs/protocol.md has the routes."""

from pydantic import Field

from kinlore.config.record import Record
from kinlore.units.conf import Manifest
from kinlore.units.protocol import MAX_SLOTS, Amount, Evidence, Failure, Idle, Lease, Profile

PREFIX = "/api/workers"
HOST_HEADER, VERSION_HEADER = "kinlore-host", "kinlore-protocol"
NOT_REGISTERED, FILE_MISSING = 428, 409  # Statuses


class Registration(Record):
    profile: Profile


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
    manifest: Manifest
    evidence: Evidence


class ResultAnswer(Record):
    refusal: Failure | None


class FailureReport(Record):
    failure: Failure
    evidence: Evidence
