"""Reads a batch's pages before the write, because searching a page costs Redis more than the update does.

The client finds each player's entry and sends it with the row. The script uses those entries only if the
period's state is still byte for byte the one that was read with the pages. Every change to a page also
changes the state, so a stale entry is never used.

On a `best` board, a row that is worse than the stored score is omitted. It takes effect at the time of the
read, when it changed nothing.
"""

from collections.abc import Sequence
from itertools import count

from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.storage.codec.packed_ids import pack_ids
from cutline.storage.keys import PeriodShard
from cutline.storage.rows import WriteRows
from cutline.storage.scripts.writes import Prefetch, WriteMode
from cutline.transport.effects import PackedCall, build_command

#: For fewer rows, the extra round trip costs more than it saves.
MIN_PREFETCH_ROWS = 64


def can_prefetch(handle: BoardHandle, rows: WriteRows, mode: WriteMode) -> bool:
    """Return whether `rows` are numerous enough, and only the script's row loop will change their pages."""
    options = handle.options
    return (
        len(rows) >= MIN_PREFETCH_ROWS
        and mode.action in ("submit", "set")
        and options.track
        and not (options.segments or options.regions or "segments" in rows.columns)
        and (handle.calendar.is_all_time_only or "times" not in rows.columns)
    )


class PageRead:
    """One MGET of the states and the pages that `rows` need in `period_shards`, which are on one shard."""

    def __init__(
        self, handle: BoardHandle, period_shards: Sequence[PeriodShard], rows: WriteRows, mode: WriteMode
    ) -> None:
        self._handle, self._period_shards, self._rows, self._mode = handle, period_shards, rows, mode
        self._templates, self._suffixes = pack_ids(rows.columns["encoded_ids"])
        self._bucket_counts: list[int] = []
        #: For each period, the index of each row's page among the pages of the reply.
        self._page_indexes: list[list[int]] = []
        self._call: PackedCall | None = None

    def get_call(self) -> PackedCall:
        """Return the MGET, which is built again if a bucket count has changed."""
        bucket_counts = [each.bucket_count for each in self._period_shards]
        if self._call is None or bucket_counts != self._bucket_counts:
            self._bucket_counts, self._page_indexes, page_keys = bucket_counts, [], list[bytes]()
            for period_shard, bucket_count in zip(self._period_shards, bucket_counts, strict=True):
                row_keys = period_shard.list_row_keys(bucket_count, self._rows.columns["hashes"])
                index_by_key = dict(zip(dict.fromkeys(row_keys), count(len(page_keys))))
                self._page_indexes.append(list(map(index_by_key.__getitem__, row_keys)))
                page_keys += index_by_key
            shard, state_keys = self._period_shards[0].shard, [x.state_key for x in self._period_shards]
            self._call = build_command(shard.slot, "MGET", shard.revision_key, *state_keys, *page_keys)
        return self._call

    def parse_reply(self, reply: list[bytes | None]) -> Prefetch | None:
        """Return the rows to send and their entries, or None if some period is not in its normal state."""
        import numpy as np

        from cutline.storage.codec.page_search import search_pages

        revision, stored_states = reply[0], reply[1 : 1 + len(self._period_shards)]
        if revision != self._handle.revision or not all(map(self._is_writable, count(), stored_states)):
            return None
        pages = [page or b"" for page in reply[1 + len(stored_states) :]]
        results = [search_pages(pages, x, self._templates, self._suffixes) for x in self._page_indexes]
        columns, is_sent = self._rows.columns, np.ones(len(self._rows), np.bool)
        if self._can_omit_rows():
            sort_values = np.array(columns["sort_values"], np.float64)
            low, high = self._handle.definition.get_sort_value_limits()
            is_sent = (sort_values < low) | (sort_values > high)
            for result in results:
                is_sent |= sort_values <= result.decode_sort_values()
            # The last row's number tells the script how many rows there are.
            is_sent[-1] = True
        sent_rows = np.flatnonzero(is_sent)
        indexes = sent_rows.tolist()
        rows = WriteRows(**columns, templates=list(self._templates), suffixes=list(self._suffixes))
        rows = rows if is_sent.all() else rows.take(indexes)
        entries = {}
        for period_shard, stored_state, result in zip(
            self._period_shards, stored_states, results, strict=True
        ):
            offsets, records = result.list_entries(sent_rows)
            for row in _list_repeated_rows(rows.columns["encoded_ids"]):
                offsets[row] = 0
            entries[period_shard.period] = stored_state, offsets, records
        omitted_ids = list(map(columns["encoded_ids"].__getitem__, np.flatnonzero(~is_sent).tolist()))
        return Prefetch(revision, rows, entries, (sent_rows + 1).tolist(), omitted_ids)

    def _is_writable(self, index: int, stored_state: bytes | None) -> bool:
        """Return whether period `index` accepts scores, and has them in the pages that were read."""
        state = period_states.parse_state(self._period_shards[index], stored_state)
        return (
            state.player_count > 0
            and state.bucket_count == self._bucket_counts[index]
            and not (state.is_closed_or_locked or state.has_pending_drop or state.is_migrating)
        )

    def _can_omit_rows(self) -> bool:
        """Return whether a row that is worse than the stored score has no effect and needs no reply."""
        settings = self._handle.executor.settings
        return (
            self._handle.options.keep == "best"
            and self._mode.action == "submit"
            and not (self._mode.report or "keys" in self._rows.columns)
            # The stored score may not be durable yet, so a failover could lose both it and the row.
            and not (settings.wait_replicas or settings.wait_aof)
        )


def _list_repeated_rows(encoded_ids: list[bytes]) -> list[int]:
    """Return the indexes of the rows whose entry an earlier row of the same player may have changed."""
    if len(set(encoded_ids)) == len(encoded_ids):
        return []
    first_rows: dict[bytes, int] = {}
    return [row for row, encoded_id in enumerate(encoded_ids) if first_rows.setdefault(encoded_id, row) < row]
