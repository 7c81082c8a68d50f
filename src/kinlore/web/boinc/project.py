"""What the project's routes share: its workspace, its address, and its secret."""

import contextlib
import hashlib
import hmac
import re
import secrets
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fastapi import Request

from kinlore.base.files import write_atomically
from kinlore.coordinator.store.app_store import BoincFolder
from kinlore.coordinator.store.workspace import Workspace
from kinlore.web.guards import RateLimit

_NAME = re.compile(r"kinlore_([0-9]{1,18})_\w+", re.ASCII)
_PASSWORDS_PER_SECOND, _PASSWORD_BURST = 2, 60


@dataclass(frozen=True)
class Project:
    workspace: Workspace
    rate: RateLimit
    name: str = "kinlore"
    public_url: str | None = None
    invite_only: bool = False
    # By the caller's address, since checking a password is slow on purpose.
    password_rate: RateLimit = field(
        default_factory=lambda: RateLimit(_PASSWORDS_PER_SECOND, _PASSWORD_BURST)
    )

    @property
    def folder(self) -> BoincFolder:
        return BoincFolder(self.workspace.path)

    @property
    def is_open(self) -> bool:
        """Making the key is how an operator asks for volunteers."""
        return not self.invite_only and self.folder.public_key.exists()

    def url(self, request: Request) -> str:
        return (self.public_url or str(request.base_url)).rstrip("/") + "/"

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

    def credentials(self, email: str, password_hash: str) -> tuple[str, str]:
        """Return what stands for the address, and the account's key, which is a slow hash."""
        login = self.seal("login", email.strip().lower())
        key = hashlib.scrypt(password_hash.lower().encode(), salt=login.encode(), n=2**14, r=8, p=1)
        return login, key[:16].hex()

    @cached_property
    def _secret(self) -> bytes:
        file = self.folder.path / "secret"
        with self.workspace.database.writing():  # Only for its lock.
            if not file.exists():
                file.parent.mkdir(exist_ok=True)
                write_atomically(file, secrets.token_hex(32).encode(), private=True)
        return file.read_bytes()
