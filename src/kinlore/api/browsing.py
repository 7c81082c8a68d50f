"""Search a workspace, and show it in a browser."""

import ipaddress
import time
from collections.abc import Callable
from pathlib import Path

from kinlore.coordinator.reports.search.run import Found, search
from kinlore.coordinator.store.workspace import Workspace


def search_workspace(path: Path, among: str, query: str, limit: int, sort: str = "") -> Found:
    with Workspace(path) as workspace, workspace.database.reading() as connection:
        return search(workspace, connection, among, query, limit=limit, sort=sort)


def show_dashboard(path: Path, host: str, port: int, announce: Callable[[str, bool], None]) -> None:
    """It may be opened before the first study. Beyond loopback it shows what a server does."""
    from kinlore.web.server import answering, create_dashboard, listen, url_of

    is_new = not Workspace.exists(path)
    with listen(host, port) as listening, Workspace(path, create=is_new) as workspace:
        is_own = ipaddress.ip_address(listening.getsockname()[0]).is_loopback
        with answering(create_dashboard(workspace, public=not is_own), listening):
            announce(url_of(host, listening), is_own)
            while True:
                time.sleep(3600)
