"""`Journal`, the public interface for draining, querying and rebuilding."""

import os
from collections.abc import Iterable
from typing import Self

from cutline.client.backend import get_backend
from cutline.client.blocking.database import Board, Database
from cutline.errors import BoardNotFound, CutlineError, InvalidInput, ReadOnly
from cutline.journal.drainer import BoardDrainer
from cutline.journal.history import Change, read_player_history
from cutline.journal.import_table import read_entries
from cutline.journal.journal_store import JournalStore, KeptBoard, escape_player
from cutline.journal.sql import open_sql_database
from cutline.model.values import Player, to_datetime
from cutline.ops.admin import catalog, erasure_log
from cutline.ops.core.handle import BoardHandle
from cutline.ops.transfer import restore
from cutline.storage.codec.values import decode_id
from cutline.storage.definition import BoardDefinition
from cutline.transport.deadline import Deadline


class Journal:
    """The SQL database that keeps the changes of `db`'s boards. Give each thread its own.

    `sql` is the path of an SQLite file or a `postgresql://` URL. It defaults to `CUTLINE_JOURNAL_URL`, and
    then to `journal.sqlite` in the data directory.
    """

    def __init__(self, db: Database, sql: str | os.PathLike[str] | None = None) -> None:
        self._driver, self._session = get_backend(db)
        self._db, self._run = db, self._driver.run
        self._sql = open_sql_database(sql)
        self._store = JournalStore(self._sql, self._session.settings.prefix)

    @property
    def location(self) -> str:
        """Where the database is, without any credentials."""
        return self._sql.location

    def drain(
        self, boards: str | Iterable[str] = (), *, seconds: float | None = None, take_over: bool = False
    ) -> int:
        """Store the pending changes of `boards`, by default of all, and return their number.

        The call returns when it has caught up, or after about `seconds`. If a board fails, the others are
        still drained, and its error is raised at the end. A board whose earlier changes this database lacks
        is refused, unless `take_over` is set, which starts a new history from a copy of the board.
        """
        if self._session.settings.read_only:
            raise ReadOnly("draining takes changes out of Redis, which a read-only connection cannot do")
        deadline = Deadline(seconds)
        definitions = self._select_boards([boards] if isinstance(boards, str) else list(boards))
        with self._sql.transaction(writes=True):
            journal_id = self._store.get_journal_id(create=True)
        self._erase_from_inactive_histories(journal_id)
        drainers = [
            BoardDrainer(self._driver, self._store, BoardHandle(self._session, b), journal_id)
            for b in definitions
        ]
        total, failures = 0, list[CutlineError]()
        while drainers:
            for drainer in drainers.copy():
                stored, has_more = 0, False
                try:
                    stored, has_more = drainer.drain_batch(take_over)
                except BoardNotFound:
                    pass
                except CutlineError as error:
                    failures.append(error)
                total += stored
                if not has_more or deadline.has_expired():
                    drainers.remove(drainer)
        if failures:
            raise failures[0]
        return total

    def history(
        self,
        board: str,
        player: Player,
        *,
        period: str | None = None,
        limit: int | None = None,
        id: str | None = None,
    ) -> list[Change]:
        """Return a player's drained changes, or the last `limit`, oldest first. This queries only SQL."""
        return read_player_history(
            self._store, board, id, player, period, limit, self._session.settings.clock()
        )

    def boards(self) -> list[KeptBoard]:
        """Return every board that has a history in the database, oldest first."""
        live = {board.id for board in self._read_definitions()}
        with self._sql.transaction(writes=False):
            self._store.get_journal_id()
            histories = {history.definition.id: history for history in self._store.list_histories()}
        return [
            KeptBoard(
                history.definition.name,
                id,
                to_datetime(history.definition.created_us),
                history.change_count,
                id in live,
            )
            for id, history in histories.items()
        ]

    def rebuild(self, board: str, *, into: str | None = None, id: str | None = None) -> Board:
        """Recreate a board as of its last drained change, under its own name or as `into`.

        The name must be unused. `id` selects one of several boards that have had the name `board`.
        """
        from cutline.client.lease_thread import hold_lease
        from cutline.formats.workspace import open_workspace
        from cutline.journal.replay import build_final_state

        name = board if into is None else into
        live = {each.name: each.id for each in self._read_definitions()}
        with self._sql.transaction(writes=False):
            journal_id = self._store.get_journal_id()
            id = self._store.find_history(board, id).definition.id
        if name in live:
            raise restore.build_name_taken_error(name)
        if live.get(board) == id:
            self.drain(board)
        self._erase_from_inactive_histories(journal_id)
        with open_workspace() as workspace:
            read_us = self._run(erasure_log.read_catalog_time_us(self._session))
            erased = self._run(erasure_log.read_erasures_since(self._session, 0))
            with self._sql.transaction(writes=False):
                self._store.get_journal_id()
                history = self._store.find_history(board, id)
                saved, bans = build_final_state(self._store, history, workspace.directory, erased, read_us)
                saved = saved._replace(imports=read_entries(self._sql, history.key))
            options = history.definition.options
            with hold_lease(self._driver, self._session, restore.get_draft_lease_name(name)):
                view = self._run(
                    restore.restore_into_new_board(
                        self._session, name, options, saved, bans, id, history.definition.amended
                    )
                )
        return Board(self._driver, view)

    def close(self) -> None:
        """Close the SQL connection. `db` stays open."""
        self._sql.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_definitions(self) -> list[BoardDefinition]:
        return self._run(catalog.list_definitions(self._session))

    def _select_boards(self, names: list[str]) -> list[BoardDefinition]:
        definitions = {board.name: board for board in self._read_definitions()}
        for name in names:
            if name not in definitions:
                raise BoardNotFound(f"there is no board named {name!r}")
            if not definitions[name].options.journal:
                raise InvalidInput(
                    f"board {name!r} has no journal; copy it to one with journal=True", "board"
                )
        return [
            definitions[name]
            for name in dict.fromkeys(names or definitions)
            if definitions[name].options.journal
        ]

    def _erase_from_inactive_histories(self, journal_id: str) -> None:
        """Apply erasures to the histories that have no stream. The others receive them as entries."""
        encoded_ids = self._run(erasure_log.read_erasure_notices(self._session, journal_id))
        if not encoded_ids:
            return
        with self._sql.transaction(writes=True):
            histories, live = self._store.list_histories(), {board.id for board in self._read_definitions()}
            active_keys = {
                history.definition.id: history.key for history in histories if history.definition.id in live
            }
            inactive_keys = [
                history.key for history in histories if history.key != active_keys.get(history.definition.id)
            ]
            for encoded_id in encoded_ids:
                self._store.erase_player(inactive_keys, escape_player(decode_id(encoded_id)))
        self._run(erasure_log.acknowledge_erasures(self._session, journal_id, encoded_ids))
