"""What the project's routes share: its workspace, its address, and its secret."""

import base64
import contextlib
import hmac
import re
import secrets
import threading
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken
from fastapi import Request

from kinlore.base.files import write_atomically
from kinlore.coordinator.reports.standings import Standings, read_standings
from kinlore.coordinator.store.app_store import BoincFolder
from kinlore.coordinator.store.workspace import Workspace
from kinlore.web.caching import Cached
from kinlore.web.guards import RateLimit, caller_address

_NAME = re.compile(r"kinlore_([0-9]{1,18})_\w+", re.ASCII)
_MAKING_SECRET = threading.Lock()
FRESH_SECONDS = 60  # Of the leader boards.


@dataclass(frozen=True)
class Project:
    workspace: Workspace
    rate: RateLimit
    name: str = "kinlore"
    public_url: str | None = None
    invite_only: bool = False
    # By the caller's address. Checking a password is slow on purpose.
    page_rate: RateLimit = field(default_factory=lambda: RateLimit(20, 200))
    password_rate: RateLimit = field(default_factory=lambda: RateLimit(2, 60))
    # By the e-mail address, against guesses from many callers.
    guess_rate: RateLimit = field(default_factory=lambda: RateLimit(0.2, 60))

    @property
    def folder(self) -> BoincFolder:
        return BoincFolder(self.workspace.path)

    @property
    def is_open(self) -> bool:
        """Making the key is how an operator asks for volunteers."""
        return not self.invite_only and self.folder.public_key.exists()

    def url(self, request: Request) -> str:
        return (self.public_url or str(request.base_url)).rstrip("/") + "/"

    def admit_password(self, request: Request, email: str) -> None:
        self.password_rate.spend(caller_address(request))
        if email := email.strip().lower()[:300]:
            self.guess_rate.spend(email)

    def task_name(self, attempt: int) -> str:
        return f"kinlore_{attempt}_{self.seal('task', attempt)[:8]}"

    def attempt_of_task(self, name: str) -> int | None:
        found = _NAME.fullmatch(name)
        return int(found[1]) if found and name == self.task_name(int(found[1])) else None

    def file_name(self, attempt: int, role: str) -> str:
        """A download and a size query bear no credential, so the name is one."""
        return f"kinlore_{attempt}_{self.seal(role, attempt)}_{role}"

    def attempt_of_file(self, name: str, role: str) -> int | None:
        found = _NAME.fullmatch(name)
        is_genuine = found and hmac.compare_digest(name, self.file_name(int(found[1]), role))
        return int(found[1]) if found and is_genuine else None

    def file(self, attempt: int, role: str) -> Path:
        return self.folder.tasks / f"{attempt}.{role}"

    def forget_files(self, attempt: int) -> None:
        for role in ("in", "out"):
            with contextlib.suppress(OSError):
                self.file(attempt, role).unlink()

    def seal(self, purpose: str, subject: object) -> str:
        return hmac.new(self._secret, f"{purpose} {subject}".encode(), "sha256").hexdigest()[:32]

    def encrypt(self, text: str) -> str:
        return self._cipher.encrypt(text.encode()).decode()

    def decrypt(self, text: str | None) -> str | None:
        try:
            return self._cipher.decrypt((text or "").encode()).decode()
        except InvalidToken:
            return None

    @cached_property
    def standings(self) -> Cached[Standings]:
        def read() -> tuple[Standings, int]:
            with self.workspace.database.reading() as connection:
                found = read_standings(connection, self.workspace.clock())
            return found, found.size

        return Cached(FRESH_SECONDS, read)

    @cached_property
    def _cipher(self) -> Fernet:
        return Fernet(base64.urlsafe_b64encode(hmac.digest(self._secret, b"cipher", "sha256")))

    @cached_property
    def _secret(self) -> bytes:
        file = self.folder.path / "secret"
        with _MAKING_SECRET:  # A workspace has one server.
            if not file.exists():
                file.parent.mkdir(exist_ok=True)
                write_atomically(file, secrets.token_hex(32).encode(), private=True)
        return file.read_bytes()
