import os
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from support import Bench

from kinlore import InputError
from kinlore.base.platform import system
from kinlore.coordinator.store.backup import back_up
from kinlore.coordinator.store.maintenance import delete_study
from kinlore.coordinator.store.schema import metadata
from kinlore.coordinator.store.workspace import Workspace


def size_of(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def sql(statement, path="runs/kinlore.db"):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_the_migrations_build_the_schema():
    with (
        Workspace(Path("runs"), create=True) as workspace,
        workspace.database.reading() as connection,
    ):
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    assert sql("PRAGMA journal_mode") == [("wal",)]


def test_a_newer_workspace_is_refused_by_name():
    Bench()
    sql("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(InputError, match="format version 99"):
        Workspace(Path("runs"))


def test_a_damaged_database_is_named():
    Path("kinlore.db").write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match="damaged"):
        Workspace(Path())


def test_a_network_workspace_has_a_rollback_journal_and_one_machine(monkeypatch):
    monkeypatch.setattr(system, "is_network_folder", lambda folder: True)
    bench = Bench()
    bench.run()
    back_up(bench.workspace, Path("copy"))
    assert (bench.status.state, sql("PRAGMA journal_mode")) == ("done", [("delete",)])
    first = socket.gethostname()
    monkeypatch.setattr(socket, "gethostname", lambda: "another-node")
    with pytest.raises(InputError, match=f"in use on the machine '{first}'"):
        Workspace(Path("runs"))
    bench.workspace.close()
    second = Workspace(Path("runs"))
    # As if the second machine was killed long ago.
    os.utime(next(Path("runs/machines").iterdir()), (0, 0))
    monkeypatch.setattr(socket, "gethostname", lambda: first)
    with Workspace(Path("runs")):
        assert [marker.name.split("@")[0] for marker in Path("runs/machines").iterdir()] == [first]
    second.close()


def test_over_many_generations_only_the_records_grow():
    bench = Bench(
        settings={"population.generations": 25, "env_steps": 2000, "population.eval_episodes": 1}
    )
    Workspace(Path("empty"), create=True).close()
    counts, empty = [], Path("empty/kinlore.db").stat().st_size
    while lease := bench.claim():
        bench.finish(lease)
        counts.append(len(list(Path("runs/blobs").glob("*/*"))))
    assert bench.status.generation == 25
    assert max(counts[len(counts) // 10 :]) <= 16
    checkpoint = max(file.stat().st_size for file in Path("runs/blobs").glob("*/*"))
    bench.workspace.database.close()
    grown = Path("runs/kinlore.db").stat().st_size - empty
    assert grown / 25 < checkpoint / 5


def test_every_checkpoint_can_be_kept():
    bench = Bench(settings={"keep_checkpoints": "all"})
    bench.run()
    kept = {file.name for file in Path("runs/blobs").glob("*/*")}
    kept -= {blob for (blob,) in sql("SELECT blob FROM frontiers")}
    assert kept == {blob for (blob,) in sql("SELECT checkpoint FROM agents")}
    assert len(kept) == 1 + 3 * 3


def test_deleting_a_study_frees_its_space_and_spares_the_others():
    kept, doomed = Bench(name="kept"), Bench(name="doomed")
    kept.run()
    before = size_of("runs/blobs")
    doomed.run()
    with doomed.workspace.holding("doomed"), pytest.raises(InputError, match="being trained"):
        delete_study(doomed.workspace, "doomed")
    delete_study(doomed.workspace, "doomed")
    assert size_of("runs/blobs") == before
    assert (
        sql("SELECT DISTINCT study_id FROM units") == sql("SELECT id FROM studies") == [(kept.id,)]
    )
    assert sql("PRAGMA freelist_count") == [(0,)]


@pytest.mark.parametrize("target", ["toy_envs.py", ".", "runs/inside"])
def test_a_backup_overwrites_nothing(target):
    with pytest.raises(InputError, match="Back up to"):
        back_up(Bench().workspace, Path(target))
