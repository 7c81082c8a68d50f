"""The upload handler: it says how much of an output has come, and takes the rest."""

import hmac
import os
from xml.etree.ElementTree import Element

from sqlalchemy import select

from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.store.host_store import Caller
from kinlore.coordinator.store.schema import attempts, hosts
from kinlore.web.boinc import markup
from kinlore.web.boinc.markup import Markup, tag
from kinlore.web.boinc.project import Project
from kinlore.web.boinc.tasks import output_limit

MOST_HEAD_BYTES = 8192
DATA_MARK = b"<data>\n"
STORED, TRY_LATER, GIVE_UP = 0, 1, -1


class UploadError(Exception):
    def __init__(self, reason: str, status: int = GIVE_UP) -> None:
        super().__init__(reason)
        self.markup = answer(status, message=reason)


def answer(status: int, **fields: object) -> Markup:
    return tag("data_server_reply", status=status, **fields)


def read_head(head: bytes, *, has_data: bool) -> Element:
    """No closing tags follow an upload's data."""
    try:
        closing = b"</file_upload></data_server_request>" if has_data else b""
        return markup.parse(head + closing, "data_server_request")
    except ValueError as error:
        raise UploadError(str(error)) from None


def stored_bytes(project: Project, name: str) -> int:
    attempt = project.attempt_of_file(name, "out")
    file = None if attempt is None else project.file(attempt, "out")
    return file.stat().st_size if file and file.exists() else 0


class Upload:
    """One request's part of one attempt's output. The server works out its name and its limit."""

    def __init__(self, project: Project, head: Element) -> None:
        name = markup.text(head, "file_upload/file_info/name")
        attempt = project.attempt_of_file(name, "out")
        token = markup.text(head, "file_upload/file_info/xml_signature").encode()
        if not attempt or not hmac.compare_digest(token, project.seal("upload", attempt).encode()):
            raise UploadError("This project asked for no such file.")
        self.account, most = _owner_and_limit(project, attempt)
        self._size = int(markup.number(head, "file_upload/nbytes", -1))
        self._place = int(markup.number(head, "file_upload/offset"))
        if not 0 <= self._place <= self._size <= most:
            raise UploadError(f"The file may have {most:,} bytes.")
        if self._place > stored_bytes(project, name):
            raise UploadError("The part before this one has not come.", TRY_LATER)
        self._file = project.file(attempt, "out")
        self._file.touch()

    def write(self, piece: bytes) -> None:
        if self._place + len(piece) > self._size:
            raise UploadError("The file is longer than its request says.")
        with self._file.open("r+b") as file:
            file.seek(self._place)
            self._place += file.write(piece)

    def finish(self) -> Markup:
        if self._place < self._size:
            raise UploadError("The file is cut short.", TRY_LATER)
        with self._file.open("r+b") as file:  # Once it is told, the client deletes its copy.
            file.truncate(self._size)
            os.fsync(file.fileno())
        return answer(STORED)


def _owner_and_limit(project: Project, attempt: int) -> tuple[int, int]:
    query = select(hosts).where(hosts.c.id == attempts.c.host_id, attempts.c.id == attempt)
    with project.workspace.database.reading() as connection:
        host = connection.execute(query).first()
    caller = Caller(host.identity, host.account_id) if host else None
    most = WorkspaceCoordinator(project.workspace, caller).most_uploaded(attempt) if caller else 0
    if not (host and most):
        raise UploadError("This task's result is no longer needed.")
    return host.account_id, output_limit(most)
