import os
import sqlite3
from contextlib import closing

import pytest
from storing import RUNS, mode, sql, unpack_project

from kinlore import InputError
from kinlore.coordinator.store import database
from kinlore.coordinator.store.workspace import Workspace


def modes():
    return [mode(file) for file in sorted(RUNS.glob("kinlore.db*"))]


def test_no_commit_can_happen_during_a_checkpoint_and_the_log_stays_small(monkeypatch):
    monkeypatch.setattr(database, "_LOG_BYTES", 2**16)
    connect, refusals = sqlite3.connect, []

    def watch(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(RUNS / "kinlore.db", timeout=0)) as rival:
                try:
                    rival.execute("BEGIN IMMEDIATE")
                    refusals.append(None)
                except sqlite3.OperationalError as error:
                    refusals.append(error.sqlite_errorname)

    def watched(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(watch)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    with Workspace(RUNS, create=True) as workspace:
        for durably, most in ((True, 2**17), (False, 2**21)):
            refusals.clear()
            for _ in range(100):
                with workspace.database.writing(durably=durably) as connection:
                    assert connection.exec_driver_sql("PRAGMA wal_autocheckpoint").scalar() == 0
                    connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS filler (data)")
                    connection.exec_driver_sql("INSERT INTO filler VALUES (randomblob(20000))")
            assert set(refusals) == {"SQLITE_BUSY"}
            assert (RUNS / "kinlore.db-wal").stat().st_size < most
    assert sql("SELECT count(*) FROM filler") + sql("PRAGMA integrity_check") == [(200,), ("ok",)]


def test_a_new_database_is_private_until_its_owner_shares_it():
    umask = os.umask(0)
    try:
        with Workspace(RUNS, create=True):
            assert modes() == [0o600] * 3
    finally:
        os.umask(umask)
    (RUNS / "kinlore.db").chmod(0o644)
    with Workspace(RUNS):
        assert modes() == [0o644] * 3
        (RUNS / "kinlore.db").chmod(0o600)
        Workspace(RUNS).close()
        assert modes() == [0o600] * 3


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o664, 0o600), (0o660, 0o660)])
def test_an_older_database_that_everyone_can_read_becomes_private(before, after):
    unpack_project(migrated=False)
    (RUNS / "kinlore.db").chmod(before)
    with Workspace(RUNS, create=True):
        assert modes() == [after] * 3
    assert (mode(next(RUNS.glob("units/*/*"))) == 0o700) == (before != after)


def test_another_programs_database_is_left_alone():
    RUNS.mkdir()
    sql("CREATE TABLE mine (x)")
    with pytest.raises(InputError, match="not kinlore's"):
        Workspace(RUNS, create=True)
    assert sql("SELECT name FROM sqlite_master") == [("mine",)]
