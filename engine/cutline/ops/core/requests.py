"""Sends script requests to shards, and resends those for which the client's cached state was stale."""

from collections.abc import Callable, Sequence
from typing import Any

from cutline.errors import (
    BoardNotFound,
    Conflict,
    CutlineError,
    JournalFull,
    PeriodClosed,
    Unavailable,
    UnknownOutcome,
)
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.migration import migrate_for_request
from cutline.ops.core.revisions import build_contention_error, reconcile_definition
from cutline.storage.keys import Shard
from cutline.storage.scripts import ScriptRequest
from cutline.transport.deadline import Deadline
from cutline.transport.effects import Op
from cutline.transport.executor import raise_first_error


class RepairInProgress(Unavailable):
    """The period is being rebuilt, or a drop has reached only some shards. See `execute_reads`."""


class RetentionCheckRequired(Conflict):
    """The write would start a past period, which `retain` may not keep. `WriteDispatch` checks."""


class WriteBlocked(Conflict):
    """The write met a drop or a lock whose owner may have died. `WriteDispatch` recovers it."""


class StaleCodes(Conflict):
    """The write's segment codes are from an earlier revision. `WriteDispatch` reserves them again."""


class PositionConflict(Conflict):
    """Another run has advanced the checkpoint at which the call was to start."""


class PeriodsChanged(Conflict):
    """A call that must update all periods atomically missed a new one, and must list them again."""


class HistoryLost(Conflict):
    """Another region's change conflicts with submits that the shard's submit log no longer has."""


_ERRORS_BY_STATUS: dict[bytes, tuple[type[CutlineError], str]] = {
    b"journal": (JournalFull, "its journal is at journal_limit; run the journal worker or raise the limit"),
    b"position_conflict": (
        PositionConflict,
        "another run of the same load has advanced its checkpoint, or its period was dropped",
    ),
    b"periods": (PeriodsChanged, "it has gained a period during the call"),
    b"history": (HistoryLost, "it no longer keeps the submits that the change conflicts with"),
    b"closed": (PeriodClosed, "the period is closed"),
    b"board_locked": (PeriodClosed, "it is being archived for deletion, or replaced from another region"),
    b"stale_codes": (StaleCodes, "its segment codes changed during the call"),
    b"retention_unchecked": (RetentionCheckRequired, "its period may be older than retain keeps"),
    b"interrupted": (WriteBlocked, "one of its periods is being dropped"),
    b"dropping": (Conflict, "the period is being dropped"),
    b"restoring": (Conflict, "the period is half restored"),
    b"repairing": (RepairInProgress, "it is being repaired"),
    b"shard_full": (Conflict, "a shard holds at most 2^31 - 1 players"),
    b"expired": (Unavailable, "the call arrived too late to be told from a repeat; check the clocks"),
    b"forgotten": (UnknownOutcome, "the write is over ten minutes old, and the shard has forgotten it"),
}


def execute_requests[R](handle: BoardHandle, requests: Sequence[ScriptRequest[R]]) -> Op[list[R]]:
    """Return each request's result, or raise the first failure."""
    return raise_first_error((yield from try_execute_requests(handle, requests))) if requests else []


def try_execute_request[R](
    handle: BoardHandle, request: ScriptRequest[R], reply: Any = None
) -> Op[R | CutlineError]:
    """Like `try_execute_requests` for one request. `reply` is given if an equivalent call has been made."""
    if reply is None:
        reply = yield from handle.executor.execute(request.pack(handle.rules), True)
    result: R | bytes | CutlineError = request.parse_reply(reply) if type(reply) is bytes else reply
    if isinstance(result, bytes | CutlineError):
        replies: list[R | bytes | CutlineError] = [result]
        return (yield from _resolve_statuses(handle, [request], replies))[0]
    return result


def try_execute_requests[R](
    handle: BoardHandle, requests: Sequence[ScriptRequest[R]], while_waiting: Callable[[], None] | None = None
) -> Op[list[R | CutlineError]]:
    """Return each request's result or error. `while_waiting` runs while Redis works."""
    if len(requests) == 1 and while_waiting is None:
        return [(yield from try_execute_request(handle, requests[0]))]
    return (
        yield from _resolve_statuses(
            handle, list(requests), (yield from _send_requests(handle, requests, while_waiting))
        )
    )


def _send_requests[R](
    handle: BoardHandle, requests: Sequence[ScriptRequest[R]], while_waiting: Callable[[], None] | None = None
) -> Op[list[R | bytes | CutlineError]]:
    replies = yield from handle.executor.try_execute_all(
        [request.pack(handle.rules) for request in requests], while_waiting
    )
    return [
        reply if isinstance(reply, CutlineError) else request.parse_reply(reply)
        for request, reply in zip(requests, replies, strict=True)
    ]


def _resolve_statuses[R](
    handle: BoardHandle, requests: list[ScriptRequest[R]], replies: list[R | bytes | CutlineError]
) -> Op[list[R | CutlineError]]:
    """Turn each status among `replies` into an error, or resend its request."""
    results: dict[int, R | CutlineError] = {}
    pending: Sequence[int] = range(len(requests))
    # Writes with an attempt that got no reply. That attempt may have run, even if later ones fail.
    outcome_unknown: set[int] = set()
    deadline = None
    while pending:
        retry_statuses: dict[int, bytes] = {}
        for i, result in zip(pending, replies, strict=True):
            call = requests[i].call
            if call and call.outcome_unknown and call.writes:
                outcome_unknown.add(i)
            if not isinstance(result, bytes):
                results[i] = result
            elif result in _ERRORS_BY_STATUS:
                error_type, reason = _ERRORS_BY_STATUS[result]
                results[i] = error_type(f"board {handle.name!r} refused the call: {reason}")
                if result == b"expired":
                    yield from handle.session.resync_clock(requests[i].shard.slot)
                else:
                    outcome_unknown.discard(i)
            else:
                retry_statuses[i] = result
        if not retry_statuses:
            break
        deadline = deadline or handle.session.start_deadline()
        try:
            yield from _refresh_before_retry(
                handle,
                [requests[i].shard for i in retry_statuses if retry_statuses[i] == b"redefined"],
                deadline,
            )
            for i in (i for i in retry_statuses if retry_statuses[i] == b"outdated"):
                yield from migrate_for_request(handle, requests[i])
                # Migrating many shards is slow, and must not count against the deadline.
                deadline = None
        except CutlineError as error:
            results |= dict.fromkeys(retry_statuses, error)
            break
        pending = list(retry_statuses)
        for i in pending:
            requests[i] = requests[i].rebuild_for_retry()
        replies = yield from _send_requests(handle, [requests[i] for i in pending])
    for i in outcome_unknown:
        if isinstance(results[i], CutlineError) and not isinstance(
            results[i], UnknownOutcome | BoardNotFound
        ):
            results[i] = UnknownOutcome(f"a write may or may not have been applied: {results[i]}")
    return [results[i] for i in range(len(requests))]


def _refresh_before_retry(handle: BoardHandle, redefined: Sequence[Shard], deadline: Deadline) -> Op[None]:
    if deadline.has_expired():
        raise build_contention_error(handle)
    if redefined:
        yield from reconcile_definition(handle, redefined)
