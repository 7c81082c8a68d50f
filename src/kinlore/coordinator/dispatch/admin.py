"""Pause, resume and cancel a study; ban and release its hosts."""

from sqlalchemy import Connection, select

from kinlore.base.errors import InputError
from kinlore.coordinator.dispatch import transitioner
from kinlore.coordinator.dispatch.transitioner import Attempt
from kinlore.coordinator.schedules.registry import go_on_after_loss
from kinlore.coordinator.store import accounts, host_store
from kinlore.coordinator.store.schema import accounts as account_table
from kinlore.coordinator.store.schema import attempts, hosts, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace


def pause(study: Study) -> None:
    _refuse_if(study, "paused", "done", "cancelled", "failed")
    study.update(state="paused")
    _abort(study)


def cancel(study: Study) -> None:
    _refuse_if(study, "cancelled", "done")
    study.update(state="cancelled")
    _abort(study)


def resume(study: Study) -> None:
    _refuse_if(study, "resumed", "done", "cancelled")
    if not study.row.served:
        raise InputError(
            f"The study '{study.name}' was not submitted to a server. The train command that began "
            "it resumes it; submit with the same settings hands it to a server."
        )
    if study.row.state != "running":
        restart(study, "running")


def restart(study: Study, state: str) -> None:
    """Earlier failures no longer count, since their cause may have been mended."""
    now = study.workspace.clock()
    study.update(state=state, error=None, started_at=now, active_at=now)
    study.refreeze()
    own = units.update().filter_by(study_id=study.id, state="failed")
    study.connection.execute(own.values(state="waiting", copy_at=0, shunned=None))
    go_on_after_loss(study)  # Files may have been lost, or put back, while it stood still.


def set_ban(
    workspace: Workspace, connection: Connection, who: str, banned: bool, reason: str | None
) -> str:
    """`who` is an account's name or a host's number. Return which it was, in words."""
    is_account = connection.scalar(select(account_table.c.id).filter_by(name=who)) is not None
    if is_account or not (who.isascii() and who.isdigit() and len(who) < 18):
        account = accounts.find(connection, who)
        accounts.set_ban(connection, account.id, banned, reason)
        which, words = hosts.c.account_id == account.id, f"the account {who}"
    else:
        host = host_store.by_id(connection, int(who))
        if host is None or host.account_id is None:
            raise InputError(
                f"There is no volunteer host {who}. 'kinlore hosts list' has the numbers."
            )
        if not banned:
            accounts.set_ban(connection, host.account_id, False, None)
        which, words = hosts.c.id == host.id, f"the host {who}"
    if not banned or not is_account:
        connection.execute(hosts.update().where(which).values(banned=banned, rests_until=0))
    if banned:
        transitioner.end_all(workspace, connection, which)
    return words


def _refuse_if(study: Study, doing: str, *states: str) -> None:
    if study.row.state in states:
        raise InputError(f"The study '{study.name}' is {study.row.state}, so it cannot be {doing}.")


def _abort(study: Study) -> None:
    own = select(attempts.c.id).join(units).where(units.c.study_id == study.id)
    for attempt in study.connection.scalars(own.where(attempts.c.state == "running")).all():
        transitioner.abort(Attempt.load(study.workspace, study.connection, attempt))
