"""A private temporary directory, and a DuckDB connection that spills into it."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cutline.errors import Unavailable

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MEMORY_LIMIT_MB = 512
_MB_PER_THREAD = 128
_DIRECTORY_PREFIX = "cutline-files-"


def quote_literal(text: str) -> str:
    """Return `text` as an SQL string literal."""
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_path(path: Path) -> str:
    """Return an SQL string that matches this one file, although DuckDB reads paths as patterns."""
    return quote_literal(glob.escape(str(path)))


@dataclass(frozen=True)
class Workspace:
    directory: Path
    sql: "DuckDBPyConnection"

    def fetch_one(self, query: str) -> tuple[Any, ...]:
        """Return the first row of a query, or () if it has none."""
        rows = self.sql.execute(query).fetchall()
        return rows[0] if rows else ()

    def stream(self, query: str) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of `query` in bounded memory. Other queries can run during the iteration."""
        with self.sql.cursor() as cursor:
            cursor.execute(query)
            while rows := cursor.fetchmany(10_000):
                yield from rows

    def rewrite_table(self, table: str, columns: str) -> None:
        """Replace a table's columns. Its rows keep their order, and therefore their `rowid`."""
        self.sql.execute(f"CREATE OR REPLACE TABLE {table} AS SELECT {columns} FROM {table}")


@contextmanager
def open_workspace() -> Iterator[Workspace]:
    """Open a workspace, and delete it afterwards."""
    import duckdb
    from filelock import FileLock

    _remove_abandoned()
    # After the lock is released, another process may delete the directory as abandoned.
    with (
        tempfile.TemporaryDirectory(prefix=_DIRECTORY_PREFIX, ignore_cleanup_errors=True) as name,
        # An asyncio export opens and closes its workspace in different threads.
        FileLock(Path(name, "lock"), thread_local=False),
    ):
        directory = Path(name).resolve()
        (directory / "locked").touch()
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{_MEMORY_LIMIT_MB}MiB",
            "temp_directory": str(directory / "spill"),
            # Each thread has buffers of its own that cannot spill.
            "threads": min(os.cpu_count() or 1, _MEMORY_LIMIT_MB // _MB_PER_THREAD),
        }
        try:
            with duckdb.connect(config=settings) as sql:
                sql.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
                sql.execute("SET Calendar = 'gregorian'")
                yield Workspace(directory, sql)
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            raise build_disk_space_error(directory, str(error).splitlines()[0]) from error
        except RuntimeError as error:
            # This is how DuckDB reports Ctrl-C.
            if str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            raise


def build_disk_space_error(directory: Path, cause: str | None) -> Unavailable:
    return Unavailable(
        f"out of working space in {directory.parent} (TMPDIR names another directory): {cause}"
    )


def _remove_abandoned() -> None:
    """Delete the directories of killed processes, which may each contain a copy of a large file."""
    from filelock import FileLock

    # "locked" appears only once the owner holds the lock, so a free lock means a dead owner.
    for marker in glob.glob(f"{glob.escape(tempfile.gettempdir())}/{_DIRECTORY_PREFIX}*/locked"):
        directory = Path(marker).parent
        with suppress(OSError):
            if not directory.is_symlink():
                with FileLock(directory / "lock", timeout=0):
                    shutil.rmtree(directory)
