"""Cross-project ids, by which statistics sites add up a volunteer's credit in all projects."""

import hashlib
import re
from typing import Any

from sqlalchemy import Connection, Row

from kinlore.coordinator.store import accounts
from kinlore.web.boinc.project import Project


class Identity:
    """An account with no address has ids too, but they match no other project's."""

    def __init__(self, project: Project, account: Row[Any]) -> None:
        self._account, self._internal = account, account.cpid
        self._address = project.decrypt(account.address) or ""

    @property
    def cpid(self) -> str:
        """The public one."""
        return _md5(self._internal + self._address)

    def host_cpid(self, host: Row[Any]) -> str:
        return _md5((host.cpid or host.identity) + (self._address or self._internal))

    def adopt(self, connection: Connection, offered: str) -> None:
        """The client offers the id of its oldest account with this address."""
        if self._address and offered != self._internal and re.fullmatch("[0-9a-f]{32}", offered):
            accounts.update(connection, self._account.id, cpid=offered)
            self._internal = offered

    def reply_fields(self) -> dict[str, object]:
        # With a time of zero, this id would replace the one in all the volunteer's other projects.
        created = max(int(self._account.created_at), 1)
        fields = {"userid": self._account.id, "user_create_time": created}
        if self._address:
            fields |= {"email_hash": _md5(self._address), "cross_project_id": self._internal}
        return fields | {"external_cpid": self.cpid}


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
