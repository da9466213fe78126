"""Opens a database, makes sure that this release can read it, and runs transactions."""

import shutil
import sqlite3
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, column, create_engine, inspect, select, table
from sqlalchemy.exc import DBAPIError, OperationalError

from results.errors import FullDiskError, NoStoreError, ResultsError
from results.store.location import (
    Location,
    copy_into,
    has_log,
    is_read_only,
    needs_recovery,
    url_of,
)
from results.store.schema import REVISIONS, VERSION_TABLE, metadata

_PATIENCE_SECONDS = 60
_CHECKPOINT_SECONDS = 1.0
"""The file itself is no further behind its log, so that a copy of it alone is of use."""
_MIGRATION_LOCK = 0x74756E6572
_ANOTHER = "choose another --db"


class Database:
    """A connection pool whose failures are ``ResultsError``s with no password in them."""

    def __init__(self, location: Location, create: bool) -> None:
        self.location = location
        self._is_file = isinstance(location.place, Path)
        self._next_checkpoint = 0.0
        if isinstance(location.place, Path):
            _check_path(location.place, create)
        self._engine = _engine(location, create)
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Gives a connection that sees the store as it was at its first statement."""
        with self._connect() as connection:
            if self._is_file:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            try:
                yield connection
            except (ValueError, TypeError, KeyError) as error:
                raise self._damaged("a stored value has the wrong form") from error

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Gives a connection whose changes are committed together when the block ends."""
        with self._connect() as connection:
            if self._is_file:
                connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()
            if self._is_file and time.monotonic() >= self._next_checkpoint:
                self._next_checkpoint = time.monotonic() + _CHECKPOINT_SECONDS
                connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            raise self._explain(error) from None

    def _prepare(self, create: bool) -> None:
        place = self.location.place
        fixed = place if isinstance(place, Path) and not create and is_read_only(place) else None
        if fixed and needs_recovery(fixed):
            self._use_copy(fixed)
            fixed = None
        with self.reading() as connection:
            revision = self._revision(connection)
            if isinstance(self.location.place, Path):
                self._check_length(connection, self.location.place)
            if create and self._is_file:
                self._check_pages(connection)
        if revision is None and not create:
            raise (
                _without_log(place)
                if isinstance(place, Path) and place.stat().st_size
                else _missing(self.location)
            )
        if create and self._is_file:
            self._use_write_ahead_log()
        if revision != REVISIONS[-1]:
            if fixed:
                self._use_copy(fixed)
            self._migrate()

    def _use_copy(self, path: Path) -> None:
        """Turns to a temporary copy of a read-only store that must be changed to be read."""
        try:
            folder = tempfile.mkdtemp(prefix="tuner-store-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            copy = copy_into(Path(folder), path)
        except OSError as error:
            raise ResultsError(
                f"cannot copy the read-only store {path} to a temporary folder: {error.strerror}"
            ) from error
        self.close()
        self._engine = _engine(Location(copy), create=False)

    def _revision(self, connection: Connection) -> str | None:
        """Gives the schema's revision, or None for an empty database. Refuses any other."""
        names = set(inspect(connection).get_table_names())
        if not names:
            return None
        if VERSION_TABLE not in names:
            raise self._foreign()
        revision = connection.scalar(select(table(VERSION_TABLE, column("version_num"))))
        if revision is None or (revision == REVISIONS[-1] and not names >= set(metadata.tables)):
            raise self._damaged("a part of its schema is missing")
        if revision not in REVISIONS:
            raise ResultsError(
                f"the store {self.location} is from a newer release of lowering-tuner "
                f"(schema {revision}; this one reads up to {REVISIONS[-1]}): upgrade, or {_ANOTHER}"
            )
        return str(revision)

    def _check_length(self, connection: Connection, path: Path) -> None:
        """SQLite reads the missing end of a page as zeros. Only its log can have the rest."""
        page = connection.exec_driver_sql("PRAGMA page_size").scalar_one()
        if not has_log(path) and path.stat().st_size % page:
            raise self._damaged("its end is cut off")

    def _check_pages(self, connection: Connection) -> None:
        if connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() != "ok":
            raise self._damaged("its pages are inconsistent")

    def _use_write_ahead_log(self) -> None:
        """SQLite does not wait for this lock by itself, so jobs that start together retry."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with self._connect() as connection:
            while True:
                try:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                    return
                except OperationalError as error:
                    if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)

    def _migrate(self) -> None:
        from results.store.migrations import upgrade

        with self.writing() as connection:
            if not self._is_file:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            if self._revision(connection) != REVISIONS[-1]:
                upgrade(connection)

    def _explain(self, error: DBAPIError) -> ResultsError:
        cause = self.location.redact(str(error.orig)).strip().partition("\n")[0]
        if _code(error) == sqlite3.SQLITE_NOTADB:
            return self._foreign()
        if _code(error) == sqlite3.SQLITE_CORRUPT:
            return self._damaged(cause)
        is_full = _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
        kind = FullDiskError if is_full else ResultsError
        return kind(f"cannot use the store {self.location}: {cause}")

    def _foreign(self) -> ResultsError:
        return ResultsError(f"{self.location} is not a lowering-tuner store: {_ANOTHER}")

    def _damaged(self, cause: str) -> ResultsError:
        return ResultsError(
            f"the store {self.location} is damaged ({cause}): restore a copy, or {_ANOTHER}"
        )


def _code(error: DBAPIError) -> int:
    """Gives SQLite's primary result code, or 0 for another database."""
    return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF


def _missing(location: Location | Path) -> NoStoreError:
    return NoStoreError(f"there is no store at {location}: check its name, or run `tuner tune`")


def _without_log(path: Path) -> NoStoreError:
    return NoStoreError(
        f"{path} has no tables: if it is a copy of a store that was in use or was killed, "
        f"its trials are in the original's -wal file, so copy that as {path.name}-wal too"
    )


def _check_path(path: Path, create: bool) -> None:
    try:
        if path.exists():
            if not path.is_file() or path.stat().st_size == 1:  # SQLite takes one byte for none
                raise ResultsError(f"{path} is not a lowering-tuner store: {_ANOTHER}")
            if create and is_read_only(path):
                raise ResultsError(f"the store {path} is read-only: copy it, or {_ANOTHER}")
        elif create:
            path.parent.mkdir(parents=True, exist_ok=True)
        else:
            raise _missing(path)
    except OSError as error:
        raise ResultsError(f"cannot use the store {path}: {error.strerror}; {_ANOTHER}") from None


def _engine(location: Location, create: bool) -> Engine:
    if isinstance(location.place, Path):
        options = {"timeout": _PATIENCE_SECONDS, "isolation_level": None}
        return create_engine(url_of(location.place, create), connect_args=options)
    settings = {"connect_timeout": "10", **location.place}
    return create_engine("postgresql+psycopg://", connect_args=settings, pool_pre_ping=True)
