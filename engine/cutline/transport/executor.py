"""Sends calls, and retries them until they get a reply or the connection's timeout expires."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from cutline.errors import ReadOnly, Unavailable, UnsuitableServer
from cutline.transport import failures, replica_guard
from cutline.transport.effects import AwaitFuture, Exchange, NodeRequest, Op, PackedCall, Sleep, pack_command
from cutline.transport.nodes import Node, NodeRouter
from cutline.transport.redispy import redis_errors
from cutline.transport.settings import ConnectionSettings

_MAX_BACKOFF_S = 0.05
# An address that has never replied is more likely mistyped than restarting, so it fails early.
_FIRST_CONNECT_TIMEOUT_S = 1.0


class _UnconfirmedWrite(Exception):
    """A write ran, but has not reached the replicas or the file that the settings require."""


class CallExecutor:
    def __init__(
        self, nodes: NodeRouter, settings: ConnectionSettings, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._clock = clock
        self.nodes = nodes
        self.settings = settings
        self._attempt_timeout_s = settings.attempt_timeout_s
        # A shorter attempt would likely time out, and turn a definite failure into an unknown outcome.
        self._min_attempt_timeout_s = min(self._attempt_timeout_s / 2, 0.25)
        self._confirms_writes = settings.wait_aof or settings.wait_replicas > 0
        self._needs_slow_path = self._confirms_writes or settings.replicas
        #: Whether any server has answered yet.
        self.has_connected = False
        #: Commands that the scripts need and the ACL user may not run.
        self.denied_commands: Sequence[str] = ()

    def execute(self, call: PackedCall, return_errors: bool = False) -> Op[Any]:
        """Return the reply to `call`. With `return_errors`, a `CutlineError` is returned and not raised."""
        if self._needs_slow_path or (call.writes and (self.denied_commands or self.settings.read_only)):
            results = yield from self.try_execute_all([call])
        else:
            # Most calls are single, and skipping the grouping by node saves microseconds.
            started_s = self._clock()
            node_request = NodeRequest(
                self.nodes.get_node(call.slot), call.data, call.reply_count, [], call.writes
            )
            yield node_request
            if node_request.succeeded:
                return node_request.replies if call.pipelined else node_request.replies[-1]
            results = yield from self._retry_calls(
                [call], self._unpack_replies(node_request, [call]), started_s
            )
        return (results if return_errors else raise_first_error(results))[0]

    def execute_all(self, calls: Sequence[PackedCall]) -> Op[list[Any]]:
        """Return the reply to each call, or raise the first failure."""
        if len(calls) == 1:
            return [(yield from self.execute(calls[0]))]
        return raise_first_error((yield from self.try_execute_all(calls)))

    def try_execute_all(
        self, calls: Sequence[PackedCall], while_waiting: Callable[[], None] | None = None
    ) -> Op[list[Any]]:
        """Return the reply to each call, or the `CutlineError` that ended it."""
        if (self.settings.read_only or self.denied_commands) and any(call.writes for call in calls):
            if self.settings.read_only:
                raise ReadOnly("this connection is read-only, and the call would write")
            raise UnsuitableServer(f"to write, the Redis user also needs {', '.join(self.denied_commands)}")
        started_s = self._clock()
        results = yield from self._attempt_calls(calls, self._attempt_timeout_s, while_waiting)
        for result in results:
            if isinstance(result, Exception):
                # Time spent in `while_waiting` does not count against the timeout.
                started_s = max(started_s, self._clock() - self._attempt_timeout_s)
                return (yield from self._retry_calls(calls, results, started_s))
        return results

    def attempt_once(self, calls: Sequence[PackedCall]) -> Op[list[Any]]:
        """Send auxiliary calls once, without retries. A failed call's result is redis-py's exception."""
        return self._attempt_calls(calls, self._attempt_timeout_s)

    def discover_topology(self) -> Op[None]:
        """Read the topology for the first time."""
        deadline = self._clock() + self.settings.timeout
        while error := (yield from self._refresh_topology(deadline - self._clock())):
            if cause := failures.find_access_error(error):
                raise UnsuitableServer(f"Redis denied access to its topology: {cause}") from error
            if self._clock() + _MAX_BACKOFF_S >= deadline:
                raise Unavailable(f"could not find the primaries: {error}") from error
            yield Sleep(_MAX_BACKOFF_S)
        self.has_connected = True

    def _refresh_topology(self, timeout_s: float) -> Op[Exception | None]:
        if self.nodes.topology is None:
            return None
        refresh = self.nodes.topology.refresh()
        yield AwaitFuture(refresh, max(0, timeout_s))
        return refresh.result() if refresh.done() else TimeoutError("no reply in time")

    def _attempt_calls(
        self, calls: Sequence[PackedCall], timeout_s: float, while_waiting: Callable[[], None] | None = None
    ) -> Op[list[Any]]:
        """Send each call once. A failed call's result is the server's or the connection's exception."""
        indexes: dict[Node, list[int]] = {}
        for index, call in enumerate(calls):
            indexes.setdefault(self.nodes.get_node(call.slot), []).append(index)
        groups = [[calls[index] for index in group] for group in indexes.values()]
        node_requests = [
            self._pack_calls(node, group, timeout_s) for node, group in zip(indexes, groups, strict=True)
        ]
        yield Exchange(node_requests, timeout_s, while_waiting)
        results: list[Any] = [None] * len(calls)
        for node_request, group, call_indexes in zip(node_requests, groups, indexes.values(), strict=True):
            for index, result in zip(call_indexes, self._unpack_replies(node_request, group), strict=True):
                results[index] = result
        topology = self.nodes.topology
        if self.settings.replicas and self.nodes.clustered and topology is not None:
            prefix = self.settings.prefix
            return (
                yield from replica_guard.check_slot_migration(
                    topology, prefix, calls, results, self._min_attempt_timeout_s
                )
            )
        return results

    def _pack_calls(self, node: Node, calls: Sequence[PackedCall], timeout_s: float) -> NodeRequest:
        data, reply_count = b"".join([call.data for call in calls]), sum([call.reply_count for call in calls])
        if self._confirms_writes and any(call.writes for call in calls):
            # WAIT covers the earlier writes of its own connection only, so it joins the same pipeline.
            wait_command = ("WAITAOF", 1) if self.settings.wait_aof else ("WAIT",)
            data += pack_command((*wait_command, self.settings.wait_replicas, max(1, int(timeout_s * 800))))
            reply_count += 1
        return NodeRequest(node, data, reply_count, [], any(call.writes for call in calls))

    def _unpack_replies(self, node_request: NodeRequest, calls: Sequence[PackedCall]) -> list[Any]:
        results, end, unhealthy = [], 0, node_request.failure is not None
        for call in calls:
            end += call.reply_count
            if end > len(node_request.replies):
                call.outcome_unknown |= node_request.sent
                results.append(node_request.failure)
                continue
            result = node_request.replies[end - 1]
            if call.pipelined or call.reply_count > 1:
                call_replies = node_request.replies[end - call.reply_count : end]
                result = call_replies if call.pipelined else result
                result = result if node_request.succeeded else _find_first_error(call_replies) or result
            if isinstance(result, Exception):
                unhealthy |= isinstance(result, failures.UNHEALTHY_NODE_ERRORS)
            elif (
                self._confirms_writes
                and call.writes
                and (unconfirmed := self._get_confirmation_error(node_request))
            ):
                call.outcome_unknown, result = True, unconfirmed
            results.append(result)
        if unhealthy and node_request.node is not None and self.nodes.topology is not None:
            self.nodes.topology.mark_failed(node_request.node)
        return results

    def _get_confirmation_error(self, node_request: NodeRequest) -> Exception | None:
        """Return why WAIT or WAITAOF did not confirm the request's writes, or None if it did."""
        confirmation = node_request.failure or node_request.replies[-1]
        if isinstance(confirmation, Exception):
            # A primary that has just been demoted rejects WAIT, and the write must be resent.
            return _UnconfirmedWrite(f"waiting for it failed: {confirmation}")
        on_disk, replicas = confirmation if self.settings.wait_aof else (1, confirmation)
        if not on_disk:
            return _UnconfirmedWrite("it has not reached the append-only file")
        if replicas < self.settings.wait_replicas:
            return _UnconfirmedWrite(f"{replicas} of {self.settings.wait_replicas} replicas have it")
        return None

    def _retry_calls(
        self, calls: Sequence[PackedCall], results: list[Any], started_s: float
    ) -> Op[list[Any]]:
        last_start_s = started_s + self.settings.timeout - self._min_attempt_timeout_s
        backoff_s, refreshed_s = 0.0, -1.0
        while retry_indexes := [i for i, result in enumerate(results) if failures.is_transient(result)]:
            errors = [results[i] for i in retry_indexes]
            if self._clock() + backoff_s > last_start_s or self._is_unreachable(errors[0], started_s):
                break
            if backoff_s:
                yield Sleep(backoff_s)
            backoff_s = min(backoff_s * 2 + 0.002, _MAX_BACKOFF_S)
            if (
                any(map(failures.needs_topology_refresh, errors))
                and self._clock() - refreshed_s > _MAX_BACKOFF_S
            ):
                yield from self._refresh_topology(min(self._attempt_timeout_s, last_start_s - self._clock()))
                refreshed_s = self._clock()
            for i in retry_indexes:
                if isinstance(results[i], redis_errors.NoScriptError) and (script := calls[i].script):
                    calls[i].data = script.inline_source(calls[i].data)
            timeout_s = min(
                self._attempt_timeout_s, max(0, last_start_s - self._clock()) + self._min_attempt_timeout_s
            )
            retry_results = yield from self._attempt_calls([calls[i] for i in retry_indexes], timeout_s)
            for i, answer in zip(retry_indexes, retry_results, strict=True):
                results[i] = answer
        return [
            failures.translate_error(call, result, self.settings.timeout, self.has_connected)
            if isinstance(result, Exception)
            else result
            for call, result in zip(calls, results, strict=True)
        ]

    def _is_unreachable(self, error: Exception, started_s: float) -> bool:
        refused = type(error) is redis_errors.ConnectionError
        return refused and not self.has_connected and self._clock() - started_s > _FIRST_CONNECT_TIMEOUT_S


class ObservedExecutor(CallExecutor):
    """Wraps `executor`, and reports each call's slot to `on_call`, for metrics. Retries are not reported."""

    def __init__(self, executor: CallExecutor, on_call: Callable[[int], None]) -> None:
        self._executor, self._on_call = executor, on_call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executor, name)

    def execute(self, call: PackedCall, return_errors: bool = False) -> Op[Any]:
        self._on_call(call.slot)
        return self._executor.execute(call, return_errors)

    def try_execute_all(
        self, calls: Sequence[PackedCall], while_waiting: Callable[[], None] | None = None
    ) -> Op[list[Any]]:
        for call in calls:
            self._on_call(call.slot)
        return self._executor.try_execute_all(calls, while_waiting)


def _find_first_error(replies: list[Any]) -> Exception | None:
    last = replies[-1]
    all_replies = [*replies, *last] if isinstance(last, list) else replies
    return next((reply for reply in all_replies if isinstance(reply, Exception)), None)


def raise_first_error[T](results: Sequence[T | Exception]) -> list[T]:
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results  # type: ignore[return-value]
