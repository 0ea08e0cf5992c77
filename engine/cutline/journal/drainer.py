"""Moves a board's changes from Redis to SQL in batches, exactly once.

A batch and its cursor are committed together, and only then is the stream trimmed. Redis is read under the
SQL database's write lock, so concurrent workers are serialized and none stores a stale batch.
"""

from collections.abc import Iterable

from cutline.errors import Conflict
from cutline.journal import streams
from cutline.journal.import_table import HistoryUpdate
from cutline.journal.journal_store import BoardHistory, JournalStore
from cutline.journal.sql import SqlRow
from cutline.journal.streams import StreamCursor, parse_entry_id
from cutline.ops.core.handle import BoardHandle
from cutline.ops.transfer.restore import UNJOURNALLED
from cutline.transport.blocking import BlockingDriver

CHANGES_PER_BATCH = 10_000
_MIN_CHANGES_PER_SHARD = 100


class BoardDrainer:
    def __init__(
        self, driver: BlockingDriver, store: JournalStore, handle: BoardHandle, journal_id: str
    ) -> None:
        self._driver, self._store, self._handle, self._journal_id = driver, store, handle, journal_id
        self._batch_size = max(_MIN_CHANGES_PER_SHARD, CHANGES_PER_BATCH // len(handle.shards))

    def drain_batch(self, take_over: bool) -> tuple[int, bool]:
        """Store one batch. Return the number of changes stored, and whether more may be waiting."""
        store, handle, run = self._store, self._handle, self._driver.run
        with store.sql.transaction(writes=True):
            stored_history = store.get_latest_history(handle.definition.id)
            imports = HistoryUpdate(
                self._driver, store.sql, handle, stored_history.key if stored_history else None
            )
            previous_count = stored_history.change_count if stored_history else 0
            batches = run(streams.read_entries(handle, self._batch_size))
            # The checkpoints are read after the entries, so they show any earlier trim by another worker.
            history = self._resolve_history(stored_history, take_over)
            cursors = self._read_cursors(history)
            untrimmed = {
                shard: cursor
                for shard, cursor in cursors.items()
                if batches[shard]
                and parse_entry_id(batches[shard][0][0].decode()) <= parse_entry_id(cursor.highest_id)
            }
            if untrimmed:
                run(streams.trim_streams(handle, untrimmed, self._format_checkpoint(history)))
                batches = run(streams.read_entries(handle, self._batch_size))
                self._resolve_history(history, False)
            highest = {shard: cursor.highest_id for shard, cursor in cursors.items()}
            new_cursors = {
                shard: streams.build_cursor(entries[-1], highest.setdefault(shard, "0-0"))
                for shard, entries in enumerate(batches)
                if entries
            }
            has_more = any(len(entries) == self._batch_size for entries in batches)
            if not run(streams.confirm_durable(handle, new_cursors)):
                new_cursors, has_more = {}, True
            has_drop = False
            for shard in new_cursors:
                changes = run(streams.decode_changes(handle, shard, batches[shard]))
                self._append_changes(history, changes, parse_entry_id(highest[shard]))
                has_drop = has_drop or any(kind == "expire" for _, _, _, kind, *_ in changes)
            imports.store(history.key, has_backlog=has_more, has_drop=has_drop)
            self._save_cursors(history, new_cursors)
            if (
                new_cursors
                or history is not stored_history
                or history.definition.revision < handle.definition.revision
            ):
                history.definition = max(
                    history.definition, handle.definition, key=lambda each: each.revision
                )
                store.save_history(history)
        run(streams.trim_streams(handle, new_cursors, self._format_checkpoint(history)))
        return history.change_count - (previous_count if history is stored_history else 0), has_more

    def _format_checkpoint(self, history: BoardHistory) -> str:
        return f"{self._journal_id}:{history.key}:{history.change_count}"

    def _resolve_history(self, history: BoardHistory | None, take_over: bool) -> BoardHistory:
        """Return a history that has every change trimmed from the streams, creating one if necessary."""
        store, handle = self._store, self._handle
        replies = self._driver.run(streams.read_checkpoints(handle))
        checkpoints = [
            checkpoint.decode() for checkpoint, _ in replies if checkpoint and checkpoint != UNJOURNALLED
        ]
        if not all(history and self._covers_checkpoint(history, checkpoint) for checkpoint in checkpoints):
            if not take_over:
                raise Conflict(
                    f"{store.sql.location} lacks changes that were drained from board {handle.name!r}: "
                    "they went to another database, or this one was rolled back. Drain into the one that has "
                    "them, or take over, which starts again from a copy of the board"
                )
            history = store.create_history(handle.definition, history)
            self._driver.run(streams.write_checkpoint(handle, self._format_checkpoint(history)))
        elif history:
            return history
        else:
            checkpoint, parent = replies[0]
            history = store.create_history(
                handle.definition, store.get_latest_history(parent.decode()) if parent else None
            )
            if checkpoint != UNJOURNALLED:
                return history
        for rows in self._driver.stream(streams.scan_board_rows(handle)):
            store.append(history, rows)
        return history

    def _covers_checkpoint(self, history: BoardHistory, checkpoint: str) -> bool:
        owner, _, changes = checkpoint.rpartition(":")
        return owner == f"{self._journal_id}:{history.key}" and int(changes) <= history.change_count

    def _read_cursors(self, history: BoardHistory) -> dict[int, StreamCursor]:
        query = "SELECT shard, highest, last, digest FROM cutline_cursors WHERE board = ?"
        return {shard: StreamCursor(*rest) for shard, *rest in self._store.sql.fetch_all(query, history.key)}

    def _save_cursors(self, history: BoardHistory, cursors: dict[int, StreamCursor]) -> None:
        for shard, cursor in cursors.items():
            self._store.sql.execute(
                "INSERT INTO cutline_cursors VALUES (?, ?, ?, ?, ?) ON CONFLICT (board, shard) DO UPDATE "
                "SET highest = excluded.highest, last = excluded.last, digest = excluded.digest",
                history.key,
                shard,
                *cursor,
            )

    def _append_changes(
        self, history: BoardHistory, changes: Iterable[SqlRow], highest: tuple[int, int]
    ) -> None:
        store, new = self._store, list[SqlRow]()
        for change in changes:
            if change[3] == "erase":
                store.append(history, new)
                store.erase_player(store.get_lineage(history), change[5])
                new, history.change_count = [], history.change_count + 1
            # An entry at or below `highest` appears only after Redis has lost writes, which may include
            # trims. It may therefore be stored already.
            elif change[1:3] > highest or not store.has_change(history, change):
                new.append(change)
        store.append(history, new)
