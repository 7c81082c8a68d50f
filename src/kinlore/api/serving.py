"""Serve a workspace, and manage its studies and accounts, with or without a server running."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from kinlore.api.agent_file import open_study
from kinlore.api.naming import salted
from kinlore.api.problem import recheck
from kinlore.api.progress import Monitor, View
from kinlore.base.extras import require_extra
from kinlore.base.platform import system
from kinlore.config import sharing
from kinlore.coordinator.dispatch import admin, deadlines
from kinlore.coordinator.dispatch.submission import Submission, check_label, submit_study
from kinlore.coordinator.reports import host_status
from kinlore.coordinator.reports.app_advice import app_advice
from kinlore.coordinator.reports.status import Status, read_status
from kinlore.coordinator.store import accounts, news, teams
from kinlore.coordinator.store.app_store import BoincFolder
from kinlore.coordinator.store.schema import studies
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.engines.local import run_for_server


def serve(
    path: Path, host: str, port: int, workers: int | None, view: View,
    announce: Callable[[str], None], *, public_url: str | None, name: str, invite_only: bool,
) -> None:  # fmt: skip
    """`workers` slots learn and scout. The other cores, or one more slot, verify and evaluate."""
    from kinlore.engines.remote import check_url
    from kinlore.web.server import answering, create_app, listen, url_of

    check_label("name", name)
    project = {"public_url": public_url and check_url(public_url), "name": name}
    if BoincFolder(path).public_key.exists():
        require_extra("boinc", "This workspace is a BOINC project, so serving it")
    cores = system.usable_cores()
    learning = max(cores - 1, 1) if workers is None else workers
    with (
        listen(host, port) as listening,
        Workspace(path, create=True) as workspace,
        workspace.serving(),
    ):
        deadlines.reopen(workspace)
        with answering(create_app(workspace, invite_only=invite_only, **project), listening):
            announce(url_of(host, listening))
            for sentence in app_advice(workspace):
                view.warn(sentence)
            follower = _Follower(workspace, view)
            run_for_server(workspace, learning, max(cores, learning + 1), follower.report)


class _Follower:
    """Reports on a served study whenever it closes a generation or changes its state."""

    def __init__(self, workspace: Workspace, view: View) -> None:
        self._workspace, self._view = workspace, view
        self._followed: dict[int, tuple[Monitor, tuple[int, str]]] = {}

    def report(self) -> None:
        recheck(self._workspace)
        query = select(studies.c.id, studies.c.generation, studies.c.state).filter_by(served=True)
        with self._workspace.database.reading() as connection:
            found = {row.id: (row.generation, row.state) for row in connection.execute(query)}
        followed, self._followed = self._followed, {}
        for study, now in found.items():
            if study in followed:
                monitor, before = followed[study]
                if now != before:
                    monitor.report()
            elif now[1] == "running":
                monitor = Monitor(self._workspace, [study], "the hosts", self._view)
            else:
                continue
            if now[1] == "running":
                self._followed[study] = monitor, now


def submit(submissions: Sequence[Submission], path: Path) -> tuple[list[Status], list[str]]:
    """Return the studies, and what the researcher should know about them."""
    with Workspace(path, create=True) as workspace, ExitStack() as holds:
        submissions = salted(submissions, workspace)
        for submission in submissions:
            holds.enter_context(workspace.holding(submission.name))
        with workspace.database.writing() as connection:
            submitted = [
                submit_study(workspace, connection, each, served=True) for each in submissions
            ]
            statuses = [
                read_status(Study.by_id(workspace, connection, id_)) for id_, _ in submitted
            ]
        remarks = [remark for _, own in submitted for remark in own] + app_advice(workspace)
    for submission in submissions:
        if left_out := sharing.shared(submission.settings, submission.source).left_out:
            remarks.append(
                f"Lent computers get only part of this study's arguments. "
                f"{sharing.describe_left_out(left_out)} Until then it runs only on the server's "
                "own slots, and on hosts that give their own values with 'join --arguments'."
            )
    return statuses, list(dict.fromkeys(remarks))


def steer(path: Path, name: str | None, action: Callable[[Study], None]) -> Status:
    with open_study(path, name, write=True) as study:
        action(study)
        return read_status(study)


def invite(path: Path, name: str) -> str:
    check_label("name", name)
    with _writing(path, create=True) as (workspace, connection):
        return accounts.invite(connection, name, workspace.clock())


def revoke(path: Path, name: str) -> int:
    with _writing(path) as (_, connection):
        return accounts.revoke(connection, name)


def set_ban(path: Path, who: str, banned: bool, reason: str | None = None) -> str:
    if reason is not None:
        check_label("reason", reason)
    with _writing(path) as (workspace, connection):
        return admin.set_ban(workspace, connection, who, banned, reason)


def list_hosts(path: Path) -> tuple[list[host_status.HostStatus], list[host_status.AccountStatus]]:
    with Workspace(path) as workspace, workspace.database.reading() as connection:
        now = workspace.clock()
        return host_status.read_hosts(connection, now), host_status.read_accounts(connection, now)


def change_news(
    path: Path, title: str | None, text: str, remove: int | None
) -> list[dict[str, Any]]:
    """Return all the news that there is then, newest first."""
    if title is not None:
        check_label("title", title)
    with _writing(path) as (workspace, connection):
        if remove is not None:
            news.remove(connection, remove)
        if title is not None:
            news.add(connection, title, text, workspace.clock())
        return [row._asdict() for row in news.latest(connection)]


def remove_team(path: Path, name: str) -> None:
    with _writing(path) as (_, connection):
        teams.remove(connection, teams.find(connection, name).id)


@contextmanager
def _writing(path: Path, **options: Any) -> Iterator[tuple[Workspace, Connection]]:
    with Workspace(path, **options) as workspace, workspace.database.writing() as connection:
        yield workspace, connection
