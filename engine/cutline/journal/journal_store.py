"""The journal's tables, which docs/journal.md describes. Every method must run inside a transaction."""

import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec

from cutline.errors import BoardNotFound, FormatError, InvalidInput
from cutline.journal.sql import SqlDatabase, SqlRow
from cutline.model.values import to_datetime
from cutline.storage import definition
from cutline.storage.definition import BoardDefinition

JOURNAL_FORMAT = 3

_SCHEMA = """
CREATE TABLE cutline_journal (format INTEGER NOT NULL, id TEXT NOT NULL);
CREATE TABLE cutline_boards (
    board INTEGER PRIMARY KEY, prefix TEXT NOT NULL, name TEXT NOT NULL, id TEXT NOT NULL,
    parent INTEGER, changes BIGINT NOT NULL, definition TEXT NOT NULL);
CREATE INDEX cutline_boards_by_id ON cutline_boards (id);
CREATE TABLE cutline_cursors (
    board INTEGER, shard INTEGER, highest TEXT NOT NULL, last TEXT NOT NULL, digest TEXT NOT NULL,
    PRIMARY KEY (board, shard));
CREATE TABLE cutline_changes (
    board INTEGER, number BIGINT, shard INTEGER NOT NULL, recorded_ms BIGINT NOT NULL, entry INTEGER NOT NULL,
    kind TEXT NOT NULL, period TEXT NOT NULL, player TEXT NOT NULL,
    score DOUBLE PRECISION, tiebreak DOUBLE PRECISION, reached_us BIGINT, segments TEXT, segment_times TEXT,
    PRIMARY KEY (board, number)) {clustered};
CREATE INDEX cutline_changes_by_player ON cutline_changes (player, board)
"""
_CHANGE_COLUMNS = "shard, recorded_ms, entry, kind, period, player, score, tiebreak, reached_us, segments"
#: The columns of `cutline_changes` that later formats added, each with the first format that has it.
_ADDED_COLUMNS = {"segments": 2, "segment_times": 3}


class KeptBoard(msgspec.Struct, frozen=True):
    name: str
    #: Distinguishes boards that have had the same name.
    id: str
    created: datetime
    #: The number of changes that have been drained from it.
    changes: int
    #: Whether the board still exists in Redis.
    live: bool


@dataclass
class BoardHistory:
    """A gapless sequence of one board's changes. A restore or a takeover starts a child history."""

    key: int
    parent: int | None
    change_count: int
    definition: BoardDefinition


def escape_player(player: str) -> str:
    """Escape NUL characters, which PostgreSQL's text type cannot store."""
    return player.replace("\\", "\\\\").replace("\0", "\\0")


def unescape_player(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: "\0" if found[1] == "0" else "\\", text) if "\\" in text else text


class JournalStore:
    def __init__(self, sql: SqlDatabase, prefix: str) -> None:
        self.sql, self._prefix = sql, prefix
        #: What a reader selects for a change's segment values and for their times: NULL in an older format.
        self.segments_sql, self.segment_times_sql = _ADDED_COLUMNS

    def get_journal_id(self, *, create: bool = False) -> str:
        """Return the database's random id. With `create`, first create or migrate its tables."""
        if not self.sql.has_table("cutline_journal"):
            if not create:
                raise InvalidInput(f"no journal has been drained into {self.sql.location}", "sql")
            for statement in _SCHEMA.format(clustered=self.sql.clustered_clause).split(";"):
                self.sql.execute(statement)
            self.sql.execute(
                "INSERT INTO cutline_journal VALUES (?, ?)", JOURNAL_FORMAT, secrets.token_hex(8)
            )
        ((version, journal_id),) = self.sql.fetch_all("SELECT format, id FROM cutline_journal")
        if version > JOURNAL_FORMAT:
            raise FormatError(
                f"{self.sql.location} has format {version}, and this Cutline reads {JOURNAL_FORMAT}. "
                "Upgrade Cutline"
            )
        missing = [name for name, first_format in _ADDED_COLUMNS.items() if version < first_format]
        if version < JOURNAL_FORMAT and create:
            for name in missing:
                self.sql.execute(f"ALTER TABLE cutline_changes ADD COLUMN {name} TEXT")
            self.sql.execute("UPDATE cutline_journal SET format = ?", JOURNAL_FORMAT)
        self.segments_sql, self.segment_times_sql = (
            "NULL" if name in missing and not create else name for name in _ADDED_COLUMNS
        )
        return str(journal_id)

    def list_histories(self, condition: str = "", *values: str | int) -> list[BoardHistory]:
        """Return the histories that match the SQL `condition`, oldest first."""
        rows = self.sql.fetch_all(
            f"SELECT board, parent, changes, name, definition FROM cutline_boards "
            f"WHERE prefix = ? {condition} ORDER BY board",
            self._prefix,
            *values,
        )
        return [
            BoardHistory(key, parent, changes, definition.decode_definition(name, stored.encode()))
            for key, parent, changes, name, stored in rows
        ]

    def get_latest_history(self, board_id: str) -> BoardHistory | None:
        return next(reversed(self.list_histories("AND id = ?", board_id)), None)

    def find_history(self, name: str, board_id: str | None) -> BoardHistory:
        """Return the latest history of the board `name`. `board_id` selects among boards of that name."""
        histories = [history for history in self.list_histories() if history.definition.name == name]
        histories = [history for history in histories if board_id in (None, history.definition.id)]
        ancestor_keys = {key for history in histories for key in self.get_lineage(history)[1:]}
        histories = [history for history in histories if history.key not in ancestor_keys]
        if not histories:
            id_clause = "" if board_id is None else f" with the id {board_id!r}"
            raise BoardNotFound(f"the journal in {self.sql.location} has no board named {name!r}{id_clause}")
        if len(histories) > 1:
            listing = "".join(
                f"\n  {history.definition.id}: {history.change_count:,} changes, "
                f"created {to_datetime(history.definition.created_us):%Y-%m-%d %H:%M:%S} UTC"
                for history in histories
            )
            raise InvalidInput(
                f"{len(histories)} boards have had the name {name!r}. Give the id of one:{listing}", "id"
            )
        return histories[0]

    def get_lineage(self, history: BoardHistory) -> list[int]:
        """Return the key of `history`, followed by the keys of its ancestors."""
        keys = [history.key]
        while history.parent is not None:
            (history,) = self.list_histories("AND board = ?", history.parent)
            keys.append(history.key)
        return keys

    def create_history(self, board: BoardDefinition, parent: BoardHistory | None) -> BoardHistory:
        ((key,),) = self.sql.fetch_all("SELECT coalesce(max(board), 0) + 1 FROM cutline_boards")
        history = BoardHistory(key, parent.key if parent else None, 0, board)
        row = key, self._prefix, board.name, board.id, history.parent, 0, board.encode().decode()
        self.sql.insert("cutline_boards", len(row), [row])
        return history

    def save_history(self, history: BoardHistory) -> None:
        query = "UPDATE cutline_boards SET changes = ?, definition = ? WHERE board = ?"
        self.sql.execute(query, history.change_count, history.definition.encode().decode(), history.key)

    def append(self, history: BoardHistory, changes: Sequence[SqlRow]) -> None:
        """Append `changes`, each of which has the columns of `cutline_changes` from `shard` onwards."""
        rows = (
            (history.key, number, *change) for number, change in enumerate(changes, history.change_count + 1)
        )
        self.sql.insert("cutline_changes", 13, rows)
        history.change_count += len(changes)

    def has_change(self, history: BoardHistory, change: SqlRow) -> bool:
        query = (
            f"SELECT {_CHANGE_COLUMNS} FROM cutline_changes "
            "WHERE player = ? AND board = ? AND recorded_ms = ?"
        )
        # `segment_times` is not compared, because a row that was stored in format 2 has none.
        return change[:-1] in self.sql.fetch_all(query, change[5], history.key, change[1])

    def erase_player(self, keys: Iterable[int], player: str) -> None:
        """Delete a player's rows from the histories in `keys`, except that of a ban that is in force."""
        from_clause, self.sql.wal_truncation_due = "FROM cutline_changes WHERE player = ? AND board = ?", True
        for key in keys:
            query = (
                f"SELECT number, kind {from_clause} AND kind IN ('ban', 'unban') ORDER BY number DESC LIMIT 1"
            )
            bans = [number for number, kind in self.sql.fetch_all(query, player, key) if kind == "ban"]
            self.sql.execute(f"DELETE {from_clause} AND number != ?", player, key, *bans or [0])
