"""Streams a batch to its shards in rounds, preparing the next round while Redis applies the current one."""

from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from cutline.errors import BatchError, CutlineError, InvalidInput, UnknownOutcome
from cutline.model.results import Applied, Entry
from cutline.model.values import Player, Score
from cutline.ops.core.handle import BoardView
from cutline.ops.core.rows import rows_from_items
from cutline.ops.period_tasks import promoter
from cutline.ops.write.dispatch import WriteDispatch, WriteReceipt
from cutline.ops.write.rejections import build_ambiguous_total_error
from cutline.ops.write.single import adapt_rows_to_view, assign_timestamps
from cutline.storage.rows import WriteRows
from cutline.storage.scripts import Checkpoint, ShardWriteResult, WriteAction, WriteMode
from cutline.transport.effects import Op

type BatchInput = Iterable[tuple[Player, Score] | Entry] | Mapping[Any, Score]

_MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 100, 1500
#: Redis is idle until the first call arrives, so that call is small.
_FIRST_BATCH_ROWS = 350
_MAX_BUFFERED_ROWS = 32_000


@dataclass
class LoadJob:
    """A resumable load. A shard rejects a call that does not start at its stored checkpoint."""

    checkpoint_name: str
    positions: list[int]
    #: Called with the number of rows that each script call processed.
    on_progress: Callable[[int], None] = lambda _: None
    #: The periods for rows without an event time. None means the current periods.
    periods: Sequence[str] | None = None
    #: The number of rows that an earlier run had applied.
    duplicate_count: int = 0
    #: The closed or expired periods that did not accept some row.
    skipped: set[str] = field(default_factory=set)

    def record_outcome(self, outcome: ShardWriteResult) -> None:
        self.duplicate_count += outcome.duplicate_count
        self.skipped.update(*outcome.skipped.values())


def submit_many(view: BoardView, rows: BatchInput) -> Op[Applied]:
    return (yield from write_many(view, rows, "submit"))


def set_many(view: BoardView, rows: BatchInput) -> Op[Applied]:
    if view.handle.options.keep == "sum" and len(view.get_write_periods()) > 1:
        raise build_ambiguous_total_error(view.handle)
    return (yield from write_many(view, rows, "set"))


def write_many(view: BoardView, batch: BatchInput, action: WriteAction) -> Op[Applied]:
    if isinstance(batch, str | bytes) or not isinstance(batch, Iterable):
        raise InvalidInput(f"rows must be an iterable of (player, score), not {type(batch).__name__}", "rows")
    items = batch.items() if isinstance(batch, Mapping) else batch
    buffer = _RowBuffer(view, _iter_checked_rows(view, iter(items)))
    if isinstance(items, list | tuple | ItemsView) and len(items) > 10 * _MAX_BATCH_ROWS:
        yield from _run_rounds(view, buffer, WriteMode(action), rounds=1)
        if not buffer.failure:
            # Reserving capacity once is far cheaper than splitting buckets repeatedly during the load.
            yield from promoter.try_reserve_capacity(view, _estimate_distinct_players(items))
    yield from _run_rounds(view, buffer, WriteMode(action))
    return buffer.build_result()


def load_rows(
    view: BoardView, source: Iterable[WriteRows], mode: WriteMode, job: LoadJob | None = None
) -> Op[Applied]:
    """Apply rows that are already validated and in columns."""
    buffer = _RowBuffer(view, iter(source), job)
    yield from _run_rounds(view, buffer, mode)
    return buffer.build_result()


def load_internal_rows(
    view: BoardView, source: Iterable[WriteRows], mode: WriteMode, job: LoadJob | None = None
) -> Op[Applied]:
    """Like `load_rows`, but raise the cause of a `BatchError`, whose row numbers the caller cannot use."""
    try:
        return (yield from load_rows(view, source, mode, job))
    except BatchError as error:
        raise (error.__cause__ or error) from None


def _estimate_distinct_players(items: Iterable[Any]) -> int:
    """Estimate the number of distinct ids from a hash-sampled sixteenth of them, to save memory."""
    try:
        return 16 * len({row[0] for row in items if hash((row[0],)) & 15 == 0})
    except TypeError, LookupError:
        return 0


def _iter_checked_rows(view: BoardView, items: Iterator[Any]) -> Iterator[WriteRows]:
    """Yield chunks of validated rows. An error is raised only after the rows that precede it."""
    size = _FIRST_BATCH_ROWS * len(view.handle.shards)
    while True:
        chunk: list[Any] = []
        failure: Exception | None = None
        try:
            chunk.extend(islice(items, min(size, view.handle.batch_rows)))
            size = _MAX_BATCH_ROWS
        except Exception as error:
            failure = error
        if chunk:
            rows, row_error = rows_from_items(view.handle, chunk)
            adapt_rows_to_view(view, rows)
            yield rows
            failure = row_error or failure
        if failure:
            raise failure
        if not chunk:
            return


class _RowBuffer:
    """The rows that have been read but not applied, queued by shard."""

    def __init__(self, view: BoardView, source: Iterator[WriteRows], job: LoadJob | None = None) -> None:
        self.view, self.source = view, source
        self.job = job or LoadJob("", [0] * len(view.handle.shards))
        self.positions = list(self.job.positions)
        self.queues = [WriteRows() for _ in view.handle.shards]
        self.read_count = self.queued_count = 0
        self.exhausted = False
        #: The error that ended reading. The rows before it are still applied.
        self.input_error: Exception | None = None
        #: The index of the first row that failed, and its error.
        self.failure: tuple[int, CutlineError] | None = None
        self.receipts: list[WriteReceipt] = []

    def fill(self, rounds: int = 2) -> None:
        handle = self.view.handle
        rows_per_shard = (
            rounds * handle.batch_rows if self.read_count else min(_FIRST_BATCH_ROWS, handle.batch_rows)
        )
        while not self.exhausted and self.queued_count < min(
            _MAX_BUFFERED_ROWS, rows_per_shard * len(handle.shards)
        ):
            try:
                rows = next(self.source)
            except Exception as error:
                self.exhausted = True
                self.input_error = None if isinstance(error, StopIteration) else error
                return
            if not rows:
                continue
            rows.columns["numbers"] = list(range(self.read_count, self.read_count + len(rows)))
            if "timestamps_us" not in rows.columns:
                assign_timestamps(self.view, rows)
            self.read_count += len(rows)
            self.queued_count += len(rows)
            for shard, shard_rows in rows.group_by_shard().items():
                self.queues[shard].extend(shard_rows)

    def record_applied(self, shard: int, outcome: ShardWriteResult) -> None:
        self.queues[shard].discard_first(outcome.processed_count)
        self.queued_count -= outcome.processed_count
        self.positions[shard] += outcome.processed_count
        self.job.record_outcome(outcome)
        self.job.on_progress(outcome.processed_count)

    def record_failure(self, shard: int, error: CutlineError) -> None:
        number = self.queues[shard].columns["numbers"][0]
        if self.failure is None or number < self.failure[0]:
            self.failure = number, error
        if isinstance(error, UnknownOutcome):
            self.receipts += error.receipts

    def build_result(self) -> Applied:
        skipped = sorted(self.job.skipped, key=self.view.handle.calendar.get_sort_key)
        number, cause = self.failure or (self.read_count, self.input_error)
        if cause is None:
            return Applied(self.read_count, skipped)
        unapplied = {n for queue in self.queues for n in queue.columns.get("numbers", ())}
        applied_count = min(unapplied, default=self.read_count)
        also_applied = [n for n in range(applied_count, self.read_count) if n not in unapplied]
        unknown = sorted(n for receipt in self.receipts for n in receipt.numbers if n is not None)
        message = (
            f"the batch stopped at row {number} (from 0): {cause}. "
            f"The first {applied_count} rows were applied"
        )
        if also_applied:
            message += f", and the {len(also_applied)} in also_applied"
        if unknown:
            message += f"; the {len(unknown)} in unknown may have been"
        raise BatchError(message, applied_count, also_applied, unknown, self.receipts, skipped) from cause


def _build_next_round(
    view: BoardView, buffer: _RowBuffer, mode: WriteMode, in_flight: Mapping[int, WriteRows]
) -> WriteDispatch | None:
    """Return the dispatch for the queued rows that follow `in_flight`, or None if there are none."""
    size, rows_by_shard, checkpoints = view.handle.batch_rows, {}, {}
    for shard, queue in enumerate(buffer.queues):
        first = len(in_flight.get(shard, ()))
        if first < len(queue):
            rows_by_shard[shard] = queue[first : first + size]
            checkpoints[shard] = Checkpoint(buffer.job.checkpoint_name, buffer.positions[shard] + first)
    if not rows_by_shard:
        return None
    job = buffer.job
    return WriteDispatch(view, rows_by_shard, mode, job.periods, checkpoints if job.checkpoint_name else None)


def _run_rounds(
    view: BoardView, buffer: _RowBuffer, mode: WriteMode, rounds: float = float("inf")
) -> Op[None]:
    """Send up to `rounds` rounds of one call per shard, adapting `batch_rows` to the script's budget."""
    handle = view.handle
    next_dispatch: WriteDispatch | None = None

    def prepare_next_round() -> None:
        """Build the next round's requests, assuming that no shard fails in this one."""
        nonlocal next_dispatch
        buffer.fill()
        if rounds > 1 and (next_dispatch := _build_next_round(view, buffer, mode, rows_by_shard)):
            next_dispatch.prepare_requests()

    while rounds and not buffer.failure:
        yield from handle.session.sync_clock_if_stale(handle.shards[0].slot)
        if next_dispatch is None:
            buffer.fill(1)
        size = handle.batch_rows
        dispatch, next_dispatch = next_dispatch or _build_next_round(view, buffer, mode, {}), None
        if dispatch is None:
            return
        rows_by_shard = dispatch.rows_by_shard
        next_size, all_processed = size, True
        for outcome in (yield from dispatch.send_all(prepare_next_round)):
            sender, shard, result = outcome
            if isinstance(result, CutlineError):
                buffer.record_failure(shard, result)
                continue
            buffer.record_applied(shard, result)
            if result.rejected:
                buffer.record_failure(shard, sender.build_row_error(shard, result.rejected[0]))
            elif result.processed_count < len(outcome.rows):
                next_size, all_processed = min(next_size, result.processed_count * 9 // 10), False
        if all_processed and any(len(rows) * 9 > size * 8 for rows in rows_by_shard.values()):
            # The size grows slowly, because a call that exceeds the script's budget costs a round trip.
            next_size += size // 64 + 1
        handle.batch_rows = max(_MIN_BATCH_ROWS, min(_MAX_BATCH_ROWS, next_size))
        if next_dispatch and buffer.failure:
            next_dispatch.abandon()
        rounds -= 1
