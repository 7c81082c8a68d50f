"""SQLite: connections, transactions, the journal mode and migrations."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import cast

import sqlalchemy
from sqlalchemy import Connection

from kinlore.base.errors import InputError, WorkError, refuse_newer

WORKSPACE_FORMAT = 4  # The newest migration's revision.
_BUSY_SECONDS = 120
_LOG_PAGES = 1000
_MIGRATING = threading.Lock()  # Alembic keeps the connection in a global.


class Database:
    def __init__(self, path: Path, *, wal: bool) -> None:
        self._path, self._wal = path, wal
        self._writers = threading.RLock()

        def connect() -> sqlite3.Connection:
            # Transactions are begun below, where it is known whether they will write.
            connection = sqlite3.connect(
                path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            connection.execute("PRAGMA foreign_keys = ON")
            return connection

        self._engine = sqlalchemy.create_engine(
            "sqlite://", creator=connect, poolclass=sqlalchemy.QueuePool, max_overflow=-1
        )
        try:
            self._prepare("wal" if wal else "delete")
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
        # Threads queue here, since SQLite's own wait for its lock is a sleep.
        with self._writers, self._transaction("BEGIN IMMEDIATE", durably) as connection:
            yield connection

    @contextmanager
    def if_free(self) -> Iterator[bool]:
        """Say whether no other thread is writing. If none is, none will until the block ends."""
        free = self._writers.acquire(blocking=False)
        try:
            yield free
        finally:
            if free:
                self._writers.release()

    def run_alone(self, statement: str, *parameters: str) -> None:
        """Run a statement that SQLite does not allow inside a transaction."""
        with self._transaction(None) as connection:
            connection.exec_driver_sql(statement, parameters)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str | None, durably: bool = True) -> Iterator[Connection]:
        # Files are deleted on the strength of a commit, so most must survive a power cut.
        synchronous = "NORMAL" if self._wal and not durably else "FULL"
        try:
            with self._engine.begin() as connection:
                driver = driver_of(connection)
                if connection.info.get("synchronous") != synchronous:
                    driver.execute(f"PRAGMA synchronous = {synchronous}")
                    # Copying the log into the database syncs too, so quick commits put it off.
                    pages = _LOG_PAGES if synchronous == "FULL" else 16 * _LOG_PAGES
                    driver.execute(f"PRAGMA wal_autocheckpoint = {pages}")
                    connection.info["synchronous"] = synchronous
                if begin:
                    driver.execute(begin)
                yield connection
        except (sqlalchemy.exc.DatabaseError, sqlite3.DatabaseError) as error:
            reason = getattr(error, "orig", error)
            name = getattr(reason, "sqlite_errorname", "")
            if name in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                raise InputError(
                    f"{self._path} is damaged, or is not kinlore's: {reason}."
                ) from None
            if name.startswith(
                ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_BUSY")
            ):
                raise WorkError(f"Cannot use {self._path}: {reason}.") from None
            raise

    def _prepare(self, journal_mode: str) -> None:
        with self.reading() as connection:
            found = _format_of(connection)
            current_mode = connection.exec_driver_sql("PRAGMA journal_mode").scalar()
        refuse_newer(f"The workspace {self._path.parent}", found, WORKSPACE_FORMAT)
        if current_mode != journal_mode:
            self.run_alone(f"PRAGMA journal_mode = {journal_mode}")
        if found < WORKSPACE_FORMAT:
            with self.writing() as connection:
                _migrate(connection)


def driver_of(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.dbapi_connection)


def _format_of(connection: Connection) -> int:
    if not sqlalchemy.inspect(connection).has_table("alembic_version"):
        return 0
    return int(connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one())


def _migrate(connection: Connection) -> None:
    from alembic import command, config  # Slow to import, and seldom needed.

    settings = config.Config(attributes={"connection": connection})
    scripts = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", scripts.replace("%", "%%"))
    with _MIGRATING:
        command.upgrade(settings, "head")
