"""One interface to SQLite and PostgreSQL for the journal. Queries mark parameters with `?`."""

import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cutline.errors import InvalidInput, Unavailable
from cutline.server.paths import ensure_private_directory, resolve_data_dir
from cutline_base.extras import import_optional

type SqlRow = tuple[Any, ...]

_LOCK_TIMEOUT_S = 60
_ADVISORY_LOCK = int.from_bytes(b"cutline")


class SqlDatabase(ABC):
    #: Where the database is, without credentials.
    location: str
    #: Follows the columns of a table that is best stored in the order of its primary key.
    clustered_clause = ""
    _error: type[Exception]
    _connection: Any = None
    #: Whether the write-ahead log may still contain erased rows. A killed worker can leave some there.
    wal_truncation_due = True

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[None]:
        """Run a transaction. Writers are serialized and durable; readers see a snapshot and block nobody."""
        try:
            self._connection = self._connection or self._connect(writes)
            self._begin(writes)
            yield
            self.execute("COMMIT")
            if writes and self.wal_truncation_due:
                self.wal_truncation_due = not self._truncate_wal()
        except BaseException as error:
            # Closing rolls back, and makes the next transaction reconnect if the database has restarted.
            self.close()
            if isinstance(error, self._error):
                cause = str(error).partition("\n")[0]
                raise Unavailable(f"the journal database {self.location} failed: {cause}") from error
            raise

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(self._error):
                connection.close()

    def fetch_all(self, query: str, *values: Any) -> list[SqlRow]:
        rows: list[SqlRow] = self.execute(query, *values).fetchall()
        return rows

    def _truncate_wal(self) -> bool:
        """Truncate the write-ahead log, if the client can. Return False if that must be retried."""
        return True

    @abstractmethod
    def execute(self, query: str, *values: Any) -> Any: ...

    @abstractmethod
    def stream(self, query: str, *values: Any) -> Iterator[SqlRow]:
        """Yield the rows of a query without loading them all into memory."""

    @abstractmethod
    def insert(self, table: str, column_count: int, rows: Iterable[Sequence[Any]]) -> None: ...

    @abstractmethod
    def has_table(self, table: str) -> bool: ...

    @abstractmethod
    def _connect(self, writes: bool) -> Any: ...

    @abstractmethod
    def _begin(self, writes: bool) -> None: ...


class _SqliteDatabase(SqlDatabase):
    clustered_clause = "WITHOUT ROWID"
    _error = sqlite3.Error

    def __init__(self, path: Path) -> None:
        # The path is made absolute, so that a name such as :memory: cannot select a temporary database.
        self.location = str(path.expanduser().absolute())

    def execute(self, query: str, *values: Any) -> Any:
        return self._connection.execute(query, values)

    def stream(self, query: str, *values: Any) -> Iterator[SqlRow]:
        yield from self.execute(query, *values)

    def insert(self, table: str, column_count: int, rows: Iterable[Sequence[Any]]) -> None:
        self._connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * column_count)})", rows)

    def has_table(self, table: str) -> bool:
        return bool(self.fetch_all("SELECT 1 FROM sqlite_master WHERE name = ?", table))

    def _connect(self, writes: bool) -> Any:
        if not writes and not os.path.exists(self.location):
            raise InvalidInput(f"there is no journal database at {self.location}", "sql")
        connection = sqlite3.connect(
            self.location, timeout=_LOCK_TIMEOUT_S, isolation_level=None, check_same_thread=False
        )
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; "
            "PRAGMA cache_size = -64000; PRAGMA wal_autocheckpoint = 16000; "
            # On macOS, a plain fsync does not flush the drive's cache.
            "PRAGMA fullfsync = ON"
        )
        return connection

    def _truncate_wal(self) -> bool:
        # A long-running reader keeps the log in use, and must not block the drain.
        self.execute("PRAGMA busy_timeout = 100")
        ((busy, _, _),) = self.fetch_all("PRAGMA wal_checkpoint(TRUNCATE)")
        self.execute(f"PRAGMA busy_timeout = {1000 * _LOCK_TIMEOUT_S}")
        return not busy

    def _begin(self, writes: bool) -> None:
        self.execute("BEGIN IMMEDIATE" if writes else "BEGIN")


class _PostgresDatabase(SqlDatabase):
    def __init__(self, url: str) -> None:
        self._psycopg = import_optional("psycopg", "postgres")
        self._error = self._psycopg.Error
        # libpq's messages quote what they cannot parse, and that may be the password.
        malformed = InvalidInput(
            "the PostgreSQL URL is malformed. Percent-encode any special character in its password", "sql"
        )
        try:
            parameters = self._psycopg.conninfo.conninfo_to_dict(url)
        except self._error, UnicodeError:
            raise malformed from None
        host, port, name = (parameters.get(part, "") for part in ("host", "port", "dbname"))
        if "@" in host + name or port.strip("0123456789,"):
            raise malformed
        self.location = f"postgresql://{host}{port and ':'}{port}/{name}"
        self._settings = {"connect_timeout": 10, "tcp_user_timeout": 1000 * _LOCK_TIMEOUT_S, **parameters}

    def execute(self, query: str, *values: Any) -> Any:
        return self._connection.execute(query.replace("?", "%s"), values)

    def stream(self, query: str, *values: Any) -> Iterator[SqlRow]:
        with self._connection.cursor("cutline_rows") as cursor:
            cursor.execute(query.replace("?", "%s"), values)
            while rows := cursor.fetchmany(10_000):
                yield from rows

    def insert(self, table: str, column_count: int, rows: Iterable[Sequence[Any]]) -> None:
        with self._connection.cursor() as cursor, cursor.copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def has_table(self, table: str) -> bool:
        return self.fetch_all("SELECT to_regclass(?)", table)[0][0] is not None

    def _connect(self, writes: bool) -> Any:
        connection = self._psycopg.connect(autocommit=True, **{**self._settings, "client_encoding": "utf8"})
        connection.execute(
            f"SET lock_timeout = '{_LOCK_TIMEOUT_S}s'; SET extra_float_digits = 3; "
            "SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') = 'off'"
        )
        return connection

    def _begin(self, writes: bool) -> None:
        self.execute(f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if writes else 'REPEATABLE READ'}")
        if writes:
            self.execute(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")


def open_sql_database(target: str | os.PathLike[str] | None) -> SqlDatabase:
    """Return the database for `target`. It connects at its first transaction."""
    if target is None:
        target = os.environ.get("CUTLINE_JOURNAL_URL") or None
    if target is None:
        ensure_private_directory(data_directory := resolve_data_dir(None))
        return _SqliteDatabase(data_directory / "journal.sqlite")
    text = os.fspath(target)
    if text.startswith(("postgresql://", "postgres://")):
        return _PostgresDatabase(text)
    path = text.removeprefix("sqlite:///")
    if not path or "://" in path or "\0" in path or "password=" in path:
        raise InvalidInput("a journal database is the path of an SQLite file, or a postgresql:// URL", "sql")
    return _SqliteDatabase(Path(path))
