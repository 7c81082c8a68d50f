"""The HTTP engine's worker side: a coordinator that is a server somewhere else."""

import contextlib
import json
import secrets
from collections.abc import Callable
from typing import TypeVar

import httpx
from pydantic import ValidationError
from socksio import SOCKSError

from kinlore.base.errors import InputError, WorkError, brief, printable
from kinlore.base.files import content_hash
from kinlore.base.sizes import MB, size
from kinlore.config.record import Record
from kinlore.engines import wire
from kinlore.engines.urls import transport_to
from kinlore.units.kinds.base import Manifest
from kinlore.units.protocol import (
    MAX_LOG_CHARACTERS,
    PROTOCOL_VERSION,
    Evidence,
    Failure,
    Idle,
    Lease,
    Profile,
    Unreachable,
)

_Answer = TypeVar("_Answer", bound=Record)
_TIMEOUT = httpx.Timeout(60, connect=10)  # For each read and write, so a slow link still works.
_MOST_ANSWER_BYTES = 16 * MB


def check_url(url: str) -> str:
    with contextlib.suppress(httpx.InvalidURL):
        parsed = httpx.URL(url)
        plain = not (parsed.query or parsed.fragment or parsed.userinfo)
        if parsed.scheme in ("http", "https") and parsed.host and plain:
            return url.rstrip("/")
    raise InputError(f"{brief(url)} is not a server's URL, such as https://kinlore.example.org.")


class RemoteCoordinator:
    def __init__(
        self, url: str, token: str, identity: str, most_blob_bytes: int,
        keep_identity: Callable[[str], None] = lambda _: None,
    ) -> None:  # fmt: skip
        """`keep_identity` is given the new one, if another worker turns out to have this one."""
        self._url, self._most_blob_bytes, self._keep_identity = url, most_blob_bytes, keep_identity
        self._attempts: dict[int, int] = {}  # Each slot's latest.
        self._shared_identity: str | None = None
        self._profile: Profile | None = None
        headers = {"authorization": f"Bearer {token}", wire.HOST_HEADER: identity}
        headers |= {wire.VERSION_HEADER: str(PROTOCOL_VERSION), "accept-encoding": "identity"}
        headers |= {wire.SESSION_HEADER: secrets.token_hex(16)}
        self._client = httpx.Client(
            base_url=url + wire.PREFIX,
            headers=headers,
            timeout=_TIMEOUT,
            transport=transport_to(url),
        )

    def register(self, profile: Profile) -> None:
        message = wire.Registration(
            profile=profile,
            shared_identity=self._shared_identity,
            attempts=tuple(self._attempts.values()),
        )
        self._post("register", message, Record)
        self._profile, self._shared_identity = profile, None

    def claim(self, slot: int) -> Lease | Idle:
        answer = self._post("claim", wire.Claim(slot=slot), wire.ClaimAnswer)
        if answer.lease:
            self._attempts[slot] = answer.lease.attempt
        return answer.lease or answer.idle

    def progress(self, attempt: int, env_steps: int) -> bool:
        message = wire.Progress(env_steps=env_steps)
        return self._post(f"attempts/{attempt}/progress", message, wire.ProgressAnswer).go_on

    def submit(self, attempt: int, manifest: Manifest, evidence: Evidence) -> Failure | None:
        message = wire.Result(manifest=manifest, evidence=evidence)
        return self._post(f"attempts/{attempt}/result", message, wire.ResultAnswer).refusal

    def fail(self, attempt: int, failure: Failure, evidence: Evidence) -> None:
        brief_one = failure.model_copy(update={"message": failure.message[-MAX_LOG_CHARACTERS:]})
        message = wire.FailureReport(failure=brief_one, evidence=evidence)
        self._post(f"attempts/{attempt}/failure", message, Record)

    def get_blob(self, attempt: int, blob: str) -> bytes:
        data = self._call("GET", f"attempts/{attempt}/blobs/{blob}", None, self._most_blob_bytes)
        if content_hash(data) != blob:
            raise WorkError(f"The file {blob} is damaged: it changed on the way.", "corrupt_file")
        return data

    def put_blob(self, attempt: int, data: bytes) -> None:
        self._call("PUT", f"attempts/{attempt}/blobs/{content_hash(data)}", data)

    def leave(self) -> None:
        """Tell the server that this host is stopping, if it answers at once."""
        with contextlib.suppress(httpx.HTTPError, SOCKSError):
            self._client.post("leave", content=b"{}", timeout=2)

    def close(self) -> None:
        self._client.close()

    def _post(self, path: str, message: Record, answer: type[_Answer]) -> _Answer:
        data = self._call("POST", path, message.model_dump_json().encode())
        try:
            return answer.model_validate_json(data)
        except ValidationError:  # A proxy or a hotel's network may answer in the server's place.
            raise Unreachable(f"What answers at {self._url} is not a kinlore server.") from None

    def _call(
        self, method: str, path: str, body: bytes | None, most: int = _MOST_ANSWER_BYTES
    ) -> bytes:
        data = bytearray()
        try:
            with self._client.stream(method, path, content=body) as response:
                for piece in response.iter_raw():
                    data += piece
                    if len(data) > most:
                        raise WorkError(f"The server sent more than {size(most)}.", "disk_full")
        except (httpx.HTTPError, SOCKSError) as error:
            raise Unreachable(
                f"Cannot reach {self._url}: {error or 'no answer in time'}."
            ) from None
        if response.status_code != httpx.codes.OK:
            raise self._refusal(response.status_code, bytes(data))
        return bytes(data)

    def _refusal(self, status: int, body: bytes) -> Exception:
        try:
            reason = printable(json.loads(body)["error"])[:1000]
        except (ValueError, LookupError, TypeError, RecursionError):
            return Unreachable(f"{self._url} answered {status}, and not as a kinlore server does.")
        if status == wire.IDENTITY_TAKEN:
            headers, identity = self._client.headers, secrets.token_hex(16)
            self._keep_identity(identity)
            self._shared_identity, headers[wire.HOST_HEADER] = headers[wire.HOST_HEADER], identity
        # A server that was restored from a backup may not know this host.
        if status in (wire.NOT_REGISTERED, wire.IDENTITY_TAKEN) and self._profile:
            profile, self._profile = self._profile, None
            try:
                self.register(profile)
            finally:
                self._profile = profile
        if status == wire.IDENTITY_TAKEN:
            return Unreachable(
                "Another worker has this one's identity, as happens when a disk or a work folder "
                "is copied. This one has taken a new identity, and goes on as a host of its own."
            )
        if status in (400, 401):
            return InputError(f"The server refused: {reason}")
        if status in (410, 413):
            return WorkError(reason, "interrupted" if status == 410 else "false_result")
        return Unreachable(f"The server said: {reason}")
