"""Stores a board's import history in the journal database, consistently with the drained changes."""

from cutline.journal.sql import SqlDatabase
from cutline.ops.core import import_history
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.import_history import Entries, ImportHistory
from cutline.transport.blocking import BlockingDriver

_TABLE = "cutline_imports"
#: The row with this `job` has the revision of the history that the other rows equal, or else "".
_REVISION_JOB = ""


def _create_table(sql: SqlDatabase) -> None:
    if not sql.has_table(_TABLE):
        sql.execute(
            f"CREATE TABLE {_TABLE} (board INTEGER, job TEXT, entry TEXT NOT NULL, PRIMARY KEY (board, job))"
        )


def _read_rows(sql: SqlDatabase, history_key: int) -> dict[str, str]:
    return dict(
        sql.fetch_all(
            f"SELECT job, entry FROM {_TABLE} WHERE board = ? AND job != ?", history_key, _REVISION_JOB
        )
    )


def read_entries(sql: SqlDatabase, history_key: int) -> Entries:
    """Return the stored import history. A database from version 0.2.0 or earlier has none."""
    return import_history.decode_entries(_read_rows(sql, history_key)) if sql.has_table(_TABLE) else {}


class HistoryUpdate:
    """Create it before a batch of changes is read, and call `store` in the same transaction afterwards."""

    def __init__(
        self, driver: BlockingDriver, sql: SqlDatabase, handle: BoardHandle, history_key: int | None
    ) -> None:
        self._run, self._sql, self._handle, self._history_key = driver.run, sql, handle, history_key
        self._is_enabled = import_history.has_history(handle.options)
        self._before: ImportHistory | None = None
        if self._is_enabled:
            _create_table(sql)
            query = f"SELECT entry FROM {_TABLE} WHERE board = ? AND job = ?"
            self._stored_revision = next(
                (x for (x,) in sql.fetch_all(query, history_key or 0, _REVISION_JOB)), ""
            )
            if self._is_outdated():
                self._before = self._run(import_history.read_history(handle))

    def _is_outdated(self) -> bool:
        return str(self._run(import_history.get_revision(self._handle))) != self._stored_revision

    def store(self, history_key: int, *, has_backlog: bool, has_drop: bool) -> None:
        """With `has_backlog`, the database may lack rows of a job that was complete before the batch."""
        is_changed = self._before is not None or has_drop or history_key != self._history_key
        if not self._is_enabled or not (is_changed or self._is_outdated()):
            return
        stored, after = (
            _read_rows(self._sql, history_key),
            self._run(import_history.read_history(self._handle)),
        )
        before = None if has_backlog else self._before
        baseline = before.entries if before else import_history.decode_entries(stored)
        entries = import_history.reconcile_entries(baseline, after.entries)
        revision = str(after.revision) if entries == after.entries and not has_backlog else ""
        for job, text in (import_history.encode_entries(entries) | {_REVISION_JOB: revision}).items():
            if stored.get(job) != text:
                self._sql.execute(
                    f"INSERT INTO {_TABLE} VALUES (?, ?, ?) "
                    "ON CONFLICT (board, job) DO UPDATE SET entry = excluded.entry",
                    history_key,
                    job,
                    text,
                )
