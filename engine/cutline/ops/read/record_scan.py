"""Scans a period's pages. A player who is present throughout the scan is returned exactly once.

The cursor is a position in hash space. A page split only adds a boundary to that space, so it moves no player
across the cursor.
"""

import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Self

from cutline.errors import Conflict, PeriodDropped
from cutline.model.keywords import format_call
from cutline.model.results import Entry
from cutline.ops.core import page_reader, period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.period_tasks import locks, retention
from cutline.ops.read import read_requests
from cutline.ops.segments import segment_values
from cutline.storage import scripts
from cutline.storage.codec.assignment_times import AssignmentTimes
from cutline.storage.codec.pages import DamagedPage
from cutline.storage.keys import ASSIGNMENTS_PERIOD, HASH_SPACE, PeriodShard
from cutline.storage.optimistic_read import build_damaged_page_error
from cutline.storage.period_state import PeriodState
from cutline.transport.effects import Emit, Op, StreamOp

if TYPE_CHECKING:
    from cutline.ops.read.record_batch import RecordBatch

_BUCKETS_PER_STEP = 64
#: A consumer that handles only columns spends less time per player, so its steps are this much larger.
_COLUMNAR_STEP_FACTOR = 4


def build_period_dropped_error(handle: BoardHandle, period: str) -> PeriodDropped:
    return PeriodDropped(f"period {period!r} of board {handle.name!r} was dropped during the call")


def require_tracked(handle: BoardHandle) -> None:
    if not handle.options.track:
        raise Conflict(
            f"board {handle.name!r} is untracked, so it knows no players but those of {format_call('top()')}"
        )


def read_complete_states(handle: BoardHandle, period: str) -> Op[list[PeriodState]]:
    """Return each shard's state of `period`, or raise if it has expired or is partly restored."""
    states = yield from retention.read_retained_states(handle, period)
    locks.require_not_restoring(handle, period, states)
    return states


class RecordScanner:
    """Reads every record of some shards, or with a segment's handle those of the segment's players.

    It raises `PeriodDropped` if a shard's incarnation changes from the one in `states`, and `FormatError` if
    a page is damaged. Records above `max_sort_value` are counted but not returned.
    """

    def __init__(
        self,
        handle: BoardHandle,
        period_shards: Sequence[PeriodShard],
        states: Sequence[PeriodState],
        *,
        max_sort_value: float = math.inf,
        allow_restoring: bool = False,
        is_columnar: bool = False,
    ) -> None:
        require_tracked(handle)
        self._handle, self._max_sort_value, self._allow_restoring = handle, max_sort_value, allow_restoring
        self._page_count = _BUCKETS_PER_STEP * (_COLUMNAR_STEP_FACTOR if is_columnar else 1)
        #: The unfinished shards, each with its cursor and its expected incarnation. They are read in turn.
        self._queue = deque(
            (period_shard, 0, state.incarnation)
            for period_shard, state in zip(period_shards, states, strict=True)
        )

    @classmethod
    def for_period(cls, handle: BoardHandle, period: str) -> Op[Self]:
        states = yield from read_complete_states(handle, period)
        return cls(handle, period_states.get_period_shards(handle, period), states)

    @classmethod
    def for_assignments(cls, handle: BoardHandle) -> Op[Self]:
        period_shards = period_states.get_period_shards(handle, ASSIGNMENTS_PERIOD)
        return cls(handle, period_shards, (yield from period_states.read_states(handle, period_shards)))

    def read_next_pages(self) -> "Op[RecordBatch | None]":
        """Return the records of the next few pages of one shard, or None at the end."""
        if not self._queue:
            return None
        read = partial(self._read_batch, *self._queue[0])
        batch = yield from segment_values.read_with_stable_codes(self._handle, read)
        period_shard, _, _ = self._queue.popleft()
        if batch.cursor < HASH_SPACE and batch.state.incarnation is not None:
            self._queue.append((period_shard, batch.cursor, batch.state.incarnation))
        return batch

    def _read_pages(self, period_shard: PeriodShard, cursor: int) -> Op[tuple[PeriodState, list[bytes], int]]:
        """Return `page_reader.scan_pages`, once no repair, drop or restore prevents a read of the shard."""
        handle = self._handle
        while True:
            state, pages, next_cursor = yield from page_reader.scan_pages(
                handle, period_shard, cursor, self._page_count
            )
            if not (state.repairing or state.committed_drop_plan or state.needs_migration):
                break
            # Any read script first completes such a task, or raises if this client cannot.
            request = scripts.build_rank_counts_request(period_shard, [], allow_restoring=True)
            yield from read_requests.execute_reads(handle, [request])
        if not self._allow_restoring:
            locks.require_not_restoring(handle, period_shard.period, [state])
        yield from retention.check_retained(handle, [period_shard])
        return state, [] if state.is_dropping else pages, next_cursor

    def _read_batch(
        self, period_shard: PeriodShard, cursor: int, incarnation: int | None
    ) -> "Op[RecordBatch]":
        # These modules import numpy, which a client that never scans does not load.
        from cutline.ops.read.record_batch import RecordBatch, list_segments
        from cutline.storage.codec.page_columns import decode_pages

        handle, period = self._handle, period_shard.period
        segment = (yield from segment_values.resolve_segment(handle)) if handle.segment else None
        state, pages, next_cursor = yield from self._read_pages(period_shard, cursor)
        if incarnation not in (None, state.incarnation):
            raise build_period_dropped_error(handle, period)
        definition = handle.definition
        try:
            columns = decode_pages(definition, pages, is_assignments_period=period == ASSIGNMENTS_PERIOD)
        except DamagedPage as error:
            raise build_damaged_page_error(period_shard, error) from error
        if segment:
            # The slice is empty for `EMPTY_SEGMENT`, whose dimension does not exist.
            codes = columns.codes[:, segment[0] : segment[0] + 1]
            columns = columns.take_rows((codes == int.from_bytes(segment[1:])).any(axis=1))
        scanned_count = len(columns.sort_values)
        if self._max_sort_value < math.inf:
            columns = columns.take_rows(columns.sort_values <= self._max_sort_value)
        labels = yield from segment_values.resolve_segments(handle, list_segments(columns))
        return RecordBatch(definition, state, next_cursor, scanned_count, columns, labels)


def stream_entries(view: BoardView) -> StreamOp[Entry]:
    period = yield from period_states.resolve_period(view)
    scanner = yield from RecordScanner.for_period(view.handle, period)
    while batch := (yield from scanner.read_next_pages()):
        yield Emit(batch.build_entries())


def stream_assignments(handle: BoardHandle) -> StreamOp[tuple[Entry, AssignmentTimes]]:
    """Yield each player's current segment values and their times. The entries' scores are meaningless."""
    scanner = yield from RecordScanner.for_assignments(handle)
    while batch := (yield from scanner.read_next_pages()):
        yield Emit(list(zip(batch.build_entries(), batch.list_assignment_times(), strict=True)))
