"""The driver that runs operations on blocking sockets. It is safe across threads and forks."""

import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Generator
from concurrent import futures
from contextlib import suppress
from typing import Any

from cutline.transport import failures
from cutline.transport.effects import (
    AwaitMessage,
    Effect,
    Emit,
    Exchange,
    NodeRequest,
    Op,
    RunInBackground,
    RunInThread,
    Sleep,
    StreamOp,
    pack_command,
)
from cutline.transport.nodes import Node, NodeRouter
from cutline.transport.redispy import redis_errors
from cutline.transport.redispy.connections import BlockingConnection

#: A read assumes that a connection is open if it replied this recently, which saves a system call.
_ASSUME_OPEN_S = 0.001


class BlockingDriver:
    def __init__(self, target: object, *, replicas: bool, attempt_timeout_s: float) -> None:
        self.nodes = NodeRouter(
            target, asynchronous=False, replicas=replicas, attempt_timeout_s=attempt_timeout_s
        )
        self._attempt_timeout_s = attempt_timeout_s
        #: Each connection with the time of its last reply.
        self._idle: defaultdict[Node, list[tuple[BlockingConnection, float]]] = defaultdict(list)
        self._pid = os.getpid()
        self._close_count = 0

    def run[T](self, op: Op[T]) -> T:
        result = None
        try:
            while True:
                result = self._perform_effect(op.send(result))
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        except BaseException:
            op.close()
            raise

    def stream[T](self, op: StreamOp[T]) -> Generator[T]:
        result = subscriber = None
        try:
            while True:
                effect, result = op.send(result), None
                if isinstance(effect, Emit):
                    yield from effect.items
                elif isinstance(effect, AwaitMessage):
                    subscriber = self._wait_for_message(subscriber, effect)
                else:
                    result = self._perform_effect(effect)
        except StopIteration:
            return
        finally:
            op.close()
            if subscriber is not None:
                subscriber.disconnect()

    def _run_in_background(self, op: Op[None]) -> None:
        close_count = self._close_count
        self.run(op)
        if self._close_count != close_count:
            self.close()

    def close(self) -> None:
        self._close_count += 1
        for node in list(self._idle):
            self._discard_idle(node)

    def _perform_effect(self, effect: Effect) -> Any:
        if isinstance(effect, NodeRequest):
            deadline = time.monotonic() + self._attempt_timeout_s
            return self._receive_replies(
                self._send_request(effect, self._attempt_timeout_s),
                effect,
                deadline,
                self._attempt_timeout_s / 10,
            )
        if isinstance(effect, Exchange):
            return self._run_exchange(effect)
        if isinstance(effect, Sleep):
            return time.sleep(effect.seconds)
        if isinstance(effect, RunInThread):
            return effect.function()
        if isinstance(effect, RunInBackground):
            return threading.Thread(
                target=self._run_in_background, args=[effect.op], name="cutline", daemon=True
            ).start()
        return futures.wait([effect.future], effect.timeout_s)

    def _run_exchange(self, exchange: Exchange) -> None:
        deadline = time.monotonic() + exchange.timeout_s
        # Nodes are read in sequence under one deadline. After a node that hangs, each still gets this long.
        min_timeout_s = exchange.timeout_s / 10
        awaiting_reply: deque[BlockingConnection | None] = deque()
        try:
            for node_request in exchange.node_requests:
                awaiting_reply.append(
                    self._send_request(node_request, max(min_timeout_s, deadline - time.monotonic()))
                )
            if exchange.while_waiting is not None:
                exchange.while_waiting()
                deadline = time.monotonic() + exchange.timeout_s
            for node_request in exchange.node_requests:
                self._receive_replies(awaiting_reply.popleft(), node_request, deadline, min_timeout_s)
        finally:
            # A connection with unread replies must never serve another call.
            for connection in filter(None, awaiting_reply):
                connection.disconnect()

    def _send_request(self, node_request: NodeRequest, timeout_s: float) -> BlockingConnection | None:
        """Send the request, and return the connection to read its replies from, or None on failure."""
        connection = None
        try:
            connection = self._acquire_connection(
                node_request.node, timeout_s, 0 if node_request.writes else _ASSUME_OPEN_S
            )
            node_request.sent = True
            connection.send(node_request.data, timeout_s)
        except BaseException as error:
            if connection:
                connection.disconnect()
            if not isinstance(error, redis_errors.RedisError):
                raise
            node_request.failure = error
            return None
        return connection

    def _receive_replies(
        self,
        connection: BlockingConnection | None,
        node_request: NodeRequest,
        deadline: float,
        min_timeout_s: float,
    ) -> None:
        reusable = False
        try:
            if connection:
                connection.receive(node_request.replies, node_request.reply_count, deadline, min_timeout_s)
                node_request.succeeded = not connection.errors
                reusable = node_request.succeeded or not failures.needs_reconnect(connection.errors)
        except redis_errors.RedisError as error:
            node_request.failure = error
        finally:
            if connection and reusable:
                self._idle[node_request.node].append((connection, time.monotonic()))
            else:
                if connection:
                    connection.disconnect()
                # The failure most likely affects the node's idle connections too.
                self._discard_idle(node_request.node)

    def _acquire_connection(
        self, node: Node, timeout_s: float, assume_open_s: float = 0
    ) -> BlockingConnection:
        if self._pid != os.getpid():
            self._idle, self._pid = defaultdict(list), os.getpid()
        idle = self._idle[node]
        while idle:
            try:
                connection, replied_at = idle.pop()
            except IndexError:
                break
            # A write sent on a connection that the server has closed would have an unknown outcome.
            if (assume_open_s and time.monotonic() - replied_at < assume_open_s) or connection.is_open():
                return connection
            connection.disconnect()
            self.nodes.handle_disconnect()
        return self._open_connection(node, timeout_s)

    def _open_connection(self, node: Node, timeout_s: float) -> BlockingConnection:
        raw_connection = self.nodes.create_connection(node, timeout_s)
        raw_connection.connect()
        connection = BlockingConnection(raw_connection, timeout_s)
        if handshake := self.nodes.get_handshake():
            try:
                replies: list[Any] = []
                connection.send(handshake, timeout_s)
                connection.receive(replies, 1, time.monotonic() + timeout_s, timeout_s)
                self.nodes.check_handshake(replies[0])
            except BaseException:
                connection.disconnect()
                raise
        return connection

    def _discard_idle(self, node: Node) -> None:
        idle = self._idle.pop(node, [])
        with suppress(IndexError):
            while True:
                idle.pop()[0].disconnect()

    def _wait_for_message(
        self, subscriber: BlockingConnection | None, effect: AwaitMessage
    ) -> BlockingConnection | None:
        try:
            if subscriber is None:
                subscriber = self._acquire_connection(
                    self.nodes.get_node(effect.slot), self._attempt_timeout_s
                )
                subscriber.send(pack_command(("SUBSCRIBE", effect.channel)), self._attempt_timeout_s)
                subscriber.receive([], 1, 0, self._attempt_timeout_s)
                if subscriber.errors:
                    raise subscriber.errors[0]
            else:
                with suppress(redis_errors.TimeoutError):
                    subscriber.receive([], 1, 0, effect.timeout_s)
                    subscriber.skip_replies()
        except redis_errors.RedisError:
            if subscriber is not None:
                subscriber.disconnect()
            # Without messages the caller still sees every change, one timeout later.
            time.sleep(effect.timeout_s)
            return None
        return subscriber
