"""Sends rows to their shards so that each is applied at most once, and finishes what a write leaves due."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, count
from typing import NamedTuple

from cutline.errors import CutlineError, Unavailable, UnknownOutcome
from cutline.model.values import to_timestamp_us
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.core.requests import (
    RetentionCheckRequired,
    StaleCodes,
    WriteBlocked,
    try_execute_request,
    try_execute_requests,
)
from cutline.ops.period_tasks import drops, locks, promoter, retention
from cutline.ops.segments import segment_values
from cutline.ops.write import pending_moves, previous_scores
from cutline.ops.write.period_routes import route_by_time
from cutline.ops.write.prefetch import PageRead, can_prefetch
from cutline.ops.write.rejections import build_rejection_error
from cutline.ops.write.reservations import Reservation
from cutline.storage import scripts
from cutline.storage.codec.segment_codes import SegmentEncoder
from cutline.storage.keys import ASSIGNMENTS_PERIOD, PeriodShard
from cutline.storage.log_cache import LogCache
from cutline.storage.rows import WriteRows
from cutline.storage.scripts import (
    Checkpoint,
    PeriodRouting,
    RejectedRow,
    ScriptRequest,
    SegmentContext,
    ShardWriteResult,
    WriteMode,
    WritePreconditions,
)
from cutline.storage.scripts.writes import Prefetch
from cutline.transport.effects import Op
from cutline.transport.session import WriteId

_log = logging.getLogger("cutline")
_SCORING_ACTIONS = ("submit", "set", "insert")


class WriteReceipt(NamedTuple):
    """Identifies a write that got no reply, so that `settle` can find its outcome."""

    board_id: str
    shard: int
    identity: WriteId
    #: Each row's index in the caller's batch, or None for a row that was gathered from another caller.
    numbers: Sequence[int | None]


class ShardOutcome(NamedTuple):
    """The result of one script call to one shard."""

    dispatch: "WriteDispatch"
    shard_index: int
    result: ShardWriteResult | CutlineError

    @property
    def rows(self) -> WriteRows:
        """The rows that the call carried. Row indexes in `result` refer to these."""
        return self.dispatch.rows_by_shard[self.shard_index]


class Fallback(NamedTuple):
    """A call of the prepared script that the general script has answered. See lua/write/fall_back.lua."""

    write_id: WriteId
    periods: Sequence[str]
    #: The copy of each period's log that the reply continues.
    known_logs: Sequence[LogCache]
    reply: bytes
    #: Whether an earlier attempt got no reply.
    outcome_unknown: bool


class WriteDispatch:
    """One write of `rows_by_shard`, whose keys are shard indexes.

    `periods` overrides the view's routing. `checkpoints` gives each shard's position in a resumable load.
    With `fallback`, the first call has been made already, and `send` continues from its reply.
    """

    __slots__ = (
        "_codes_revision",
        "_encoder",
        "_fallback",
        "_mode",
        "_page_reads",
        "_period_shards",
        "_periods",
        "_preconditions",
        "_prepared",
        "_reservation",
        "_view",
        "_write_id",
        "checkpoints",
        "rows_by_shard",
    )

    def __init__(
        self,
        view: BoardView,
        rows_by_shard: Mapping[int, WriteRows],
        mode: WriteMode,
        periods: Sequence[str] | None = None,
        checkpoints: Mapping[int, Checkpoint] | None = None,
        fallback: Fallback | None = None,
    ) -> None:
        self._view, self.rows_by_shard, self._mode = view, rows_by_shard, mode
        self._periods, self.checkpoints = periods, checkpoints
        if mode.copied:
            view.handle.require_no_regions("take the scores of a copy, an archive or a sorted set")
        self._fallback = fallback
        self._write_id = fallback.write_id if fallback else view.handle.session.begin_write()
        self._preconditions: WritePreconditions | None = None
        #: Encodes the rows' segment values. Its codes are valid only at `_codes_revision`.
        self._encoder: SegmentEncoder | None = None
        self._codes_revision = b""
        self._reservation: Reservation | None = None
        self._period_shards: list[PeriodShard] = []
        #: The requests that `prepare_requests` built, and the period shards' assumptions at that time.
        self._prepared: tuple[list[ScriptRequest[ShardWriteResult]], list[object]] | None = None
        self._page_reads: dict[int, PageRead] | None = None

    def _build_request(
        self, index: int, fallback: Fallback | None = None, prefetch: Prefetch | None = None
    ) -> ScriptRequest[ShardWriteResult]:
        view, rows, periods = (
            self._view,
            self.rows_by_shard[index],
            fallback.periods if fallback else self._periods,
        )
        # The rules are read before the calendar. If another thread applies a new definition in between, the
        # script receives the old rules and rejects the request.
        handle = view.handle
        rules, ended_periods = handle.rules, []
        routing: Sequence[str] | PeriodRouting = view.get_write_periods() if periods is None else periods
        if not handle.calendar.is_all_time_only and ("times" in rows.columns or view.selector or periods):
            # Only an event time or an explicit period can select a period that has ended.
            if periods is None and "times" in rows.columns:
                routing = route_by_time(view, rows)
                rows = rows[: len(routing.route_by_row)]
            if self._mode.action in _SCORING_ACTIONS:
                names = routing.hashes if isinstance(routing, PeriodRouting) else routing
                now_us = handle.get_time_us()
                ended_periods = [name for name in names if handle.calendar.has_ended(name, now_us)]
        segment_context = None
        if handle.options.segments or "segments" in rows.columns:
            written = routing.hashes if isinstance(routing, PeriodRouting) else routing
            end_times_us = {
                name: to_timestamp_us(end) - 1
                for name in ended_periods
                if (end := handle.calendar.get_span(name).ends)
            }
            assignment_periods = [name for name in handle.assignment_periods if name not in written]
            encoder = self._encoder if self._codes_revision == handle.revision else None
            segment_context = SegmentContext(assignment_periods, encoder, end_times_us)
        if prefetch and (prefetch.revision != handle.revision or list(prefetch.entries) != list(routing)):
            prefetch = None
        request = scripts.build_write_request(
            handle.shards[index],
            rows,
            self._mode,
            self._write_id,
            routing,
            journal=handle.options.journal,
            regions=bool(handle.options.regions),
            ended_periods=ended_periods,
            preconditions=self._preconditions,
            checkpoint=self.checkpoints[index] if self.checkpoints else None,
            segment_context=segment_context,
            known_logs=fallback.known_logs if fallback else (),
            prefetch=prefetch,
        )
        request.rebuild = partial(self._build_request, index)
        request.pack(rules).outcome_unknown = bool(fallback and fallback.outcome_unknown)
        self._period_shards += request.period_shards
        return request

    def prepare_requests(self) -> None:
        """Build the requests ahead of `send`, while Redis is busy with the previous call."""
        if page_reads := self._get_page_reads():
            for page_read in page_reads.values():
                page_read.get_call()
        elif not self._find_uncached_labels():
            self._prepared = (
                list(map(self._build_request, self.rows_by_shard)),
                list(map(PeriodShard.get_assumptions, self._period_shards)),
            )

    def _get_page_reads(self) -> dict[int, PageRead]:
        """Return the read that precedes the write, for each shard that benefits from one."""
        if self._page_reads is None:
            handle, self._page_reads = self._view.handle, {}
            for index, rows in self.rows_by_shard.items():
                if not self.checkpoints and can_prefetch(handle, rows, self._mode):
                    periods = self._view.get_write_periods() if self._periods is None else self._periods
                    if period_shards := list(map(handle.shards[index].get_period_shard, periods)):
                        self._page_reads[index] = PageRead(handle, period_shards, rows, self._mode)
        return self._page_reads

    def _send_with_prefetch(
        self, page_reads: Mapping[int, PageRead], while_waiting: Callable[[], None] | None
    ) -> Op[dict[int, ShardWriteResult | CutlineError]]:
        """Read the pages, and then send the rows to each shard whose read has not failed."""
        handle = self._view.handle
        replies = yield from handle.executor.try_execute_all([x.get_call() for x in page_reads.values()])
        reply_by_shard, requests = dict(zip(page_reads, replies, strict=True)), {}
        for index in self.rows_by_shard:
            if not isinstance(reply := reply_by_shard.get(index), CutlineError):
                requests[index] = self._build_request(
                    index, None, reply and page_reads[index].parse_reply(reply)
                )
        if requests:
            results = yield from try_execute_requests(handle, list(requests.values()), while_waiting)
            reply_by_shard |= zip(requests, results, strict=True)
        return {index: reply_by_shard[index] for index in self.rows_by_shard}

    def _find_uncached_labels(self) -> list[bytes]:
        """Take the encoder from the handle's cache, and return the rows' labels that it has no code for."""
        handle = self._view.handle
        self._codes_revision = handle.revision
        self._encoder = encoder = handle.segment_codes.encoder
        return encoder.find_unknown_labels(
            chain.from_iterable(rows.columns.get("segments", ()) for rows in self.rows_by_shard.values())
        )

    def _reserve_codes(self) -> Op[None]:
        """Reserve codes in the order of the caller's rows, so that a full dimension rejects the last ones."""
        handle, shard_columns = self._view.handle, [rows.columns for rows in self.rows_by_shard.values()]
        rows = chain.from_iterable(
            zip(x.get("numbers", count()), x.get("segments", ()), strict=False) for x in shard_columns
        )
        labels = chain.from_iterable(
            row_labels or () for _, row_labels in sorted(rows, key=lambda row: row[0] or 0)
        )
        self._reservation = reservation = self._reservation or Reservation(handle)
        yield from reservation.reserve_codes(list(dict.fromkeys(labels)))
        self._codes_revision = reservation.revision
        self._encoder = SegmentEncoder(len(handle.options.segments), reservation.segment_by_label)

    def _end_reservation(
        self, reservation: Reservation, outcomes: Mapping[int, ShardWriteResult | CutlineError]
    ) -> Op[None]:
        """Release the codes of the values that only rejected or duplicate rows have named."""
        if self._mode.action in _SCORING_ACTIONS and all(
            isinstance(outcome, ShardWriteResult)
            and outcome.processed_count == len(self.rows_by_shard[index])
            and not (
                outcome.rejected or outcome.duplicate_count or "keys" in self.rows_by_shard[index].columns
            )
            for index, outcome in outcomes.items()
        ):
            reservation.keep_all_codes()
        elif not any(isinstance(outcome, UnknownOutcome) for outcome in outcomes.values()):
            yield from reservation.release_unused()

    def abandon(self) -> None:
        """Release the write id of a dispatch that will not be sent."""
        self._view.handle.session.end_write(self._write_id)

    def send(
        self, while_waiting: Callable[[], None] | None = None
    ) -> Op[dict[int, ShardWriteResult | CutlineError]]:
        """Make one script call to each shard, and return the outcomes by shard index.

        A script may process only some of its rows: see `send_all`. `while_waiting` runs while Redis works.
        Maintenance and pending moves that the write has made due are run before this returns.
        """
        handle = self._view.handle
        if not handle.options.track and any(
            "previous" in rows.columns for rows in self.rows_by_shard.values()
        ):
            yield from self._check_previous()
        for rows in self.rows_by_shard.values():
            if "segments" in rows.columns and not self._prepared:
                try:
                    if self._find_uncached_labels():
                        yield from self._reserve_codes()
                except CutlineError as error:
                    return dict.fromkeys(self.rows_by_shard, _to_unapplied_error(error))
                break
        if page_reads := self._get_page_reads():
            outcomes = yield from self._send_with_prefetch(page_reads, while_waiting)
        elif while_waiting is None and len(self.rows_by_shard) == 1:
            (index,) = self.rows_by_shard
            request, reply = (
                self._build_request(index, self._fallback),
                self._fallback and self._fallback.reply,
            )
            outcomes = {index: (yield from try_execute_request(handle, request, reply))}
        else:
            replies = yield from try_execute_requests(handle, self._get_requests(), while_waiting)
            outcomes = dict(zip(self.rows_by_shard, replies, strict=True))
        cleanup_due = has_pending_moves = False
        for outcome in outcomes.values():
            if isinstance(outcome, CutlineError):
                return (yield from self._handle_errors(outcomes))
            cleanup_due |= outcome.cleanup_due
            has_pending_moves |= outcome.has_pending_moves
        handle.session.end_write(self._write_id)
        if self._reservation:
            yield from self._end_reservation(self._reservation, outcomes)
        for period_shard in self._period_shards:
            if (
                cleanup_due
                or period_shard.due_task
                or period_shard.generation_to_compact
                or period_shard.partition_due
            ):
                yield from promoter.run_inline_maintenance(handle, self._period_shards, cleanup_due)
                break
        if has_pending_moves:
            yield from self._apply_pending_moves()
        return outcomes

    def send_all(self, while_waiting: Callable[[], None] | None = None) -> Op[list[ShardOutcome]]:
        """Send the rows, resend those that a script had no budget for, and return every call's outcome.

        A shard gets no further call after an error, or after a rejected row unless `mode.independent`.
        """
        dispatch, outcomes = self, []
        while True:
            remaining, checkpoints = {}, {}
            for index, result in (yield from dispatch.send(while_waiting)).items():
                outcomes.append(outcome := ShardOutcome(dispatch, index, result))
                if isinstance(result, CutlineError) or (result.rejected and not self._mode.independent):
                    continue
                if result.processed_count < len(outcome.rows):
                    remaining[index] = outcome.rows[result.processed_count :]
                    if dispatch.checkpoints:
                        name, position = dispatch.checkpoints[index]
                        checkpoints[index] = Checkpoint(name, position + result.processed_count)
            if not remaining:
                return outcomes
            dispatch = WriteDispatch(self._view, remaining, self._mode, self._periods, checkpoints)
            while_waiting = None

    def _apply_pending_moves(self) -> Op[None]:
        """Finish the segment changes of a write of scores. It is applied already, so this raises nothing."""
        if self._mode.action in _SCORING_ACTIONS:
            handle = self._view.handle
            try:
                yield from pending_moves.apply_pending_moves(handle, send_rows)
            except CutlineError as error:
                _log.debug("a move on board %r was left to the promoter: %s", handle.name, error)

    def _get_requests(self) -> list[ScriptRequest[ShardWriteResult]]:
        # If the bucket count has changed since `prepare_requests`, the requests name the wrong bucket keys.
        if self._prepared and self._prepared[1] == list(
            map(PeriodShard.get_assumptions, self._period_shards)
        ):
            return self._prepared[0]
        return list(map(self._build_request, self.rows_by_shard))

    def _check_previous(self) -> Op[None]:
        view, self._prepared = self._view, None
        for index, rows in self.rows_by_shard.items():
            if "previous" in rows.columns:
                yield from previous_scores.flag_unmatched_previous(view, index, rows, self._periods)

    def require_success(self, index: int, outcome: ShardWriteResult | CutlineError) -> ShardWriteResult:
        """Return the outcome of shard `index`, or raise if its call failed or it rejected a row."""
        if isinstance(outcome, CutlineError):
            raise outcome
        for rejected in outcome.rejected:
            raise self.build_row_error(index, rejected)
        return outcome

    def build_row_error(self, index: int, rejected: RejectedRow) -> CutlineError:
        handle, rows = self._view.handle, self.rows_by_shard[index]
        labels = rows.columns["segments"][rejected.row] if rejected.reason == "segments" else ()
        refused_labels = self._reservation.refused if self._reservation else {}
        return segment_values.find_label_error(handle, labels, refused_labels) or build_rejection_error(
            handle, rows, rejected
        )

    def _handle_errors(
        self, outcomes: dict[int, ShardWriteResult | CutlineError]
    ) -> Op[dict[int, ShardWriteResult | CutlineError]]:
        """Resend to shards whose preconditions can be resolved, and attach receipts to unknown outcomes."""
        handle = self._view.handle
        deadline = handle.session.start_deadline()
        while not deadline.has_expired() and (
            retryable := {
                i: type(each)
                for i, each in outcomes.items()
                if isinstance(each, RetentionCheckRequired | WriteBlocked | StaleCodes)
            }
        ):
            try:
                yield from self._resolve_preconditions(set(retryable.values()))
            except CutlineError as error:
                outcomes |= dict.fromkeys(retryable, _to_unapplied_error(error))
            else:
                requests = list(map(self._build_request, retryable))
                outcomes |= zip(retryable, (yield from try_execute_requests(handle, requests)), strict=True)
        if self._reservation:
            yield from self._end_reservation(self._reservation, outcomes)
        written = [outcome for outcome in outcomes.values() if isinstance(outcome, ShardWriteResult)]
        for index, outcome in outcomes.items():
            if isinstance(outcome, UnknownOutcome):
                numbers = self.rows_by_shard[index].columns.get("numbers", [0])
                outcome.receipts = [WriteReceipt(handle.definition.id, index, self._write_id, numbers)]
        if len(written) == len(outcomes):
            handle.session.end_write(self._write_id)
            yield from promoter.run_inline_maintenance(
                handle, self._period_shards, any(each.cleanup_due for each in written)
            )
        if any(each.has_pending_moves for each in written):
            yield from self._apply_pending_moves()
        return outcomes

    def _resolve_preconditions(self, error_types: set[type[CutlineError]]) -> Op[None]:
        """Read or repair what the shards need before they accept the write, according to `error_types`."""
        handle = self._view.handle
        periods = list(dict.fromkeys(x.period for x in self._period_shards if x.period != ASSIGNMENTS_PERIOD))
        preconditions = self._preconditions = self._preconditions or WritePreconditions()
        if RetentionCheckRequired in error_types or (
            handle.options.retain is not None and self._mode.action in _SCORING_ACTIONS
        ):
            # A score must not be accepted into a period that `retain` is about to drop.
            preconditions.expired = (yield from retention.read_ended_periods(handle)).select_too_old(periods)
        if WriteBlocked in error_types:
            states = yield from period_states.read_states_by_period(handle, periods)
            yield from locks.release_abandoned_locks(handle, states)
            for period in periods:
                if any(each.has_pending_drop for each in states[period]) and period not in (
                    preconditions.expired or ()
                ):
                    yield from drops.recover_period_drop(handle, period)
            preconditions.locks_checked = True
        if StaleCodes in error_types:
            yield from self._reserve_codes()


def send_rows(
    handle: BoardHandle, rows: WriteRows, mode: WriteMode, periods: Sequence[str]
) -> Op[list[ShardWriteResult]]:
    """Apply all `rows` to `periods`, and return each call's result. Raise the first error or rejection."""
    outcomes = yield from WriteDispatch(BoardView(handle), rows.group_by_shard(), mode, periods).send_all()
    return [dispatch.require_success(index, result) for dispatch, index, result in outcomes]


def _to_unapplied_error(error: CutlineError) -> CutlineError:
    """Translate the error of a step that precedes the write, which therefore was not applied."""
    return Unavailable(str(error)) if isinstance(error, UnknownOutcome) else error
