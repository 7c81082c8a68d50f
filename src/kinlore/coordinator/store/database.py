"""SQLite: connections, transactions, the journal mode and migrations."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import cast

import sqlalchemy
from sqlalchemy import Connection

from kinlore.base.errors import InputError, WorkError, refuse_newer
from kinlore.coordinator.store import database_files, schema

WORKSPACE_FORMAT = 4  # The newest migration's revision.
_FORMAT = "SELECT version_num FROM alembic_version"
_BUSY_SECONDS = 120
_LOG_BYTES = 4 * 2**20
_OPEN: "weakref.WeakSet[Database]" = weakref.WeakSet()
_MIGRATING = threading.Lock()  # Alembic keeps the connection in a global.


class Database:
    def __init__(self, path: Path, *, wal: bool | None, shown: Path | None = None) -> None:
        """With `wal=None`, it keeps its journal mode. Messages call it `shown`."""
        self._path, self._shown, self._wal = path, shown or path, False
        self._log = database_files.side_file(path, "-wal")
        self._writers = threading.RLock()

        def connect() -> sqlite3.Connection:
            # Transactions are begun below, where it is known whether they will write.
            connection = sqlite3.connect(
                self._path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA wal_autocheckpoint = 0")  # See `checkpoint`.
            connection.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
            return connection

        self._engine = sqlalchemy.create_engine(
            "sqlite://", creator=connect, poolclass=sqlalchemy.QueuePool, max_overflow=-1
        )
        database_files.create_private(path)
        _set_foreign_log_aside(path)
        _OPEN.add(self)
        try:
            self._prepare(wal)
        except BaseException:
            self.close()
            raise

    def reading(self) -> AbstractContextManager[Connection]:
        return self._transaction("BEGIN")

    def glancing(self) -> AbstractContextManager[Connection]:
        """For a single prepared query, which needs no transaction."""
        return self._engine.connect()

    @contextmanager
    def writing(self, *, durably: bool = True) -> Iterator[Connection]:
        """A power cut may undo a commit that is not durable, but only whole, with those after."""
        with self._writers:  # Threads queue here, since SQLite's own wait for its lock is a sleep.
            with self._transaction("BEGIN IMMEDIATE", durably) as connection:
                yield connection
            # A checkpoint syncs too, so quick commits put it off.
            if database_files.size_of(self._log) > _LOG_BYTES * (1 if durably else 16):
                with suppress(WorkError):  # The commit stands, and the next one tries again.
                    self.checkpoint()

    def undisturbed(self) -> AbstractContextManager[Connection]:
        """For reading blobs, which nobody removes meanwhile."""
        return self.writing()

    def checkpoint(self) -> None:
        """Copy the log into the database, while a second connection keeps every writer out.

        Before SQLite 3.51.3, a commit that resets the log just as a checkpoint starts can corrupt
        the database (sqlite.org/wal.html#walresetbug). SQLite's own checkpoints run after a commit
        has given the write lock up, so they are off. The one at closing runs only when alone.
        """
        with self._writers, self._transaction("BEGIN IMMEDIATE"):
            self.run_alone("PRAGMA wal_checkpoint(PASSIVE)")

    @contextmanager
    def if_free(self) -> Iterator[bool]:
        """Say whether no other thread is writing. If none is, none will until the block ends."""
        free = self._writers.acquire(blocking=False)
        try:
            yield free
        finally:
            if free:
                self._writers.release()

    def run_alone(self, statement: str) -> None:
        """Run a statement that SQLite does not allow inside a transaction."""
        with self._transaction(None) as connection:
            connection.exec_driver_sql(statement)

    def close(self) -> None:
        self._engine.dispose()
        _OPEN.discard(self)

    @contextmanager
    def _transaction(self, begin: str | None, durably: bool = True) -> Iterator[Connection]:
        # Files are deleted on the strength of a commit, so most must survive a power cut.
        synchronous = "NORMAL" if self._wal and not durably else "FULL"
        try:
            with self._engine.begin() as connection:
                driver = driver_of(connection)
                if connection.info.get("synchronous") != synchronous:
                    driver.execute(f"PRAGMA synchronous = {synchronous}")
                    connection.info["synchronous"] = synchronous
                if begin:
                    driver.execute(begin)
                yield connection
        except (sqlalchemy.exc.DatabaseError, sqlite3.DatabaseError) as error:
            reason = getattr(error, "orig", error)
            name = getattr(reason, "sqlite_errorname", "")
            if name in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                raise InputError(
                    f"{self._shown} is damaged, or is not kinlore's: {reason}. 'kinlore restore' "
                    "puts a backup in its place."
                ) from None
            if name.startswith(
                ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_BUSY")
            ):
                raise WorkError(f"Cannot use {self._shown}: {reason}.") from None
            raise

    def _prepare(self, wal: bool | None) -> None:
        with self._transaction("BEGIN") as connection:
            found, tables = 0, sqlalchemy.inspect(connection).get_table_names()
            if "alembic_version" in tables:
                found = int(connection.exec_driver_sql(_FORMAT).scalar_one())
            elif tables:
                raise InputError(f"{self._shown} is a database, but not kinlore's.")
            self._wal = connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        refuse_newer(f"The workspace {self._shown.parent}", found, WORKSPACE_FORMAT)
        if found < WORKSPACE_FORMAT:  # Only once, so that its owner can then share it.
            database_files.make_private(self._path)
        database_files.restrict_side_files(self._path)
        if wal is not None and wal != self._wal:
            self.run_alone(f"PRAGMA journal_mode = {'wal' if wal else 'delete'}")
            self._wal = wal
        if found < WORKSPACE_FORMAT:
            with self.writing() as connection:
                # Another process may have made the tables meanwhile.
                is_new = not sqlalchemy.inspect(connection).get_table_names()
                (_create if is_new else _migrate)(connection)


def is_open_elsewhere(path: Path) -> bool:
    """Say whether any connection has a database in WAL mode open, or is inside a transaction."""
    if not database_files.size_of(path):
        return False
    _set_foreign_log_aside(path)
    try:
        with closing(sqlite3.connect(path, timeout=1, isolation_level=None)) as connection:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorname.startswith("SQLITE_BUSY")
    return False


def _set_foreign_log_aside(path: Path) -> None:
    if all(other._path != path for other in list(_OPEN)):
        database_files.set_foreign_log_aside(path)


def driver_of(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.dbapi_connection)


def _create(connection: Connection) -> None:
    """Make the newest tables at once, and leave the record that Alembic would."""
    schema.metadata.create_all(connection)
    connection.exec_driver_sql("CREATE TABLE alembic_version (version_num TEXT PRIMARY KEY)")
    connection.exec_driver_sql("INSERT INTO alembic_version VALUES (?)", (str(WORKSPACE_FORMAT),))


def _migrate(connection: Connection) -> None:
    from alembic import command, config  # Slow to import, and seldom needed.

    settings = config.Config(attributes={"connection": connection})
    scripts = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", scripts.replace("%", "%%"))
    with _MIGRATING:
        command.upgrade(settings, "head")
