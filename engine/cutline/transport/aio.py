"""The driver that runs operations on an asyncio event loop."""

import asyncio
import copy
from collections import defaultdict
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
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
from cutline.transport.redispy.connections import AsyncConnection

#: Further tasks wait for a free connection.
MAX_CONNECTIONS_PER_NODE = 16


class _ConnectionPool:
    def __init__(self) -> None:
        self.idle: list[AsyncConnection] = []
        self.semaphore = asyncio.Semaphore(MAX_CONNECTIONS_PER_NODE)

    async def take_idle(self, nodes: NodeRouter) -> AsyncConnection | None:
        while self.idle:
            connection = self.idle.pop()
            # A write sent on a connection that the server has closed would have an unknown outcome.
            if await connection.is_open():
                return connection
            await connection.disconnect()
            nodes.handle_disconnect()
        return None

    async def discard_idle(self) -> None:
        while self.idle:
            await self.idle.pop().disconnect()


class AsyncDriver:
    def __init__(self, target: object, *, replicas: bool, attempt_timeout_s: float) -> None:
        self.nodes = NodeRouter(
            target, asynchronous=True, replicas=replicas, attempt_timeout_s=attempt_timeout_s
        )
        self._attempt_timeout_s = attempt_timeout_s
        self._pools: defaultdict[Node, _ConnectionPool] = defaultdict(_ConnectionPool)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._background_tasks: set[asyncio.Task[None]] = set()

    async def run[T](self, op: Op[T]) -> T:
        result = None
        try:
            while True:
                result = await self._perform_effect(op.send(result))
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        finally:
            op.close()

    def run_blocking[T](self, op: Op[T]) -> T:
        """Run `op` for a caller that cannot await, such as a property. It blocks the calling thread.

        The caller's event loop cannot be re-entered, so `op` gets its own thread, loop and connections.
        """
        driver = copy.copy(self)  # `_get_pool` gives the copy its own pools.

        async def run_and_close() -> T:
            try:
                return await driver.run(op)
            finally:
                await driver.close()

        with ThreadPoolExecutor(1) as executor:
            return executor.submit(asyncio.run, run_and_close()).result()

    async def stream[T](self, op: StreamOp[T]) -> AsyncGenerator[T]:
        result = subscriber = None
        try:
            while True:
                effect, result = op.send(result), None
                if isinstance(effect, Emit):
                    for item in effect.items:
                        yield item
                    await asyncio.sleep(0)
                elif isinstance(effect, AwaitMessage):
                    subscriber = await self._wait_for_message(subscriber, effect)
                else:
                    result = await self._perform_effect(effect)
        except StopIteration:
            return
        finally:
            op.close()
            if subscriber is not None:
                await subscriber.disconnect()

    async def close(self) -> None:
        tasks = [task for task in self._background_tasks if task.get_loop() is asyncio.get_running_loop()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for node in list(self._pools):
            await self._get_pool(node).discard_idle()

    async def _perform_effect(self, effect: Effect) -> Any:
        if isinstance(effect, NodeRequest):
            return await self._send_and_receive(effect, self._attempt_timeout_s)
        if isinstance(effect, Exchange):
            return await self._run_exchange(effect)
        if isinstance(effect, Sleep):
            return await asyncio.sleep(effect.seconds)
        if isinstance(effect, RunInThread):
            return await asyncio.to_thread(effect.function)
        if isinstance(effect, RunInBackground):
            task = asyncio.create_task(self.run(effect.op))
            self._background_tasks.add(task)
            return task.add_done_callback(self._background_tasks.discard)
        return await asyncio.wait([asyncio.wrap_future(effect.future)], timeout=effect.timeout_s)

    def _get_pool(self, node: Node) -> _ConnectionPool:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            # Connections belong to the loop that opened them.
            self._pools, self._loop = defaultdict(_ConnectionPool), loop
        return self._pools[node]

    async def _run_exchange(self, exchange: Exchange) -> None:
        round_trips = [
            self._send_and_receive(node_request, exchange.timeout_s)
            for node_request in exchange.node_requests
        ]
        if len(round_trips) == 1 and exchange.while_waiting is None:
            return await round_trips[0]
        tasks = list(map(asyncio.create_task, round_trips))
        try:
            if exchange.while_waiting is not None:
                # One iteration of the event loop lets the tasks send their requests first.
                await asyncio.sleep(0)
                exchange.while_waiting()
            await asyncio.gather(*tasks)
        except BaseException:
            for task in tasks:
                task.cancel()
            # Retrieves every task's exception, and lets each close its connection.
            await asyncio.gather(*tasks, return_exceptions=True)
            raise
        return None

    async def _send_and_receive(self, node_request: NodeRequest, timeout_s: float) -> None:
        pool, connection = self._get_pool(node_request.node), None
        try:
            async with asyncio.timeout(timeout_s), pool.semaphore:
                connection = await pool.take_idle(self.nodes) or await self._open_connection(
                    node_request.node
                )
                node_request.sent = True
                connection.send(node_request.data)
                await connection.receive(node_request.replies, node_request.reply_count)
                node_request.succeeded = not connection.errors
                if node_request.succeeded or not failures.needs_reconnect(connection.errors):
                    pool.idle.append(connection)
                    connection = None
                    return
        except redis_errors.RedisError as error:
            node_request.failure = error
        except TimeoutError:
            node_request.failure = TimeoutError("no reply in time")
        finally:
            # A connection with unread replies must never serve another call.
            if connection is not None:
                await connection.disconnect()
        # The failure most likely affects the node's idle connections too.
        await pool.discard_idle()

    async def _open_connection(self, node: Node) -> AsyncConnection:
        raw_connection = self.nodes.create_connection(node, None)
        try:
            await raw_connection.connect()
            connection = AsyncConnection(raw_connection)
            if handshake := self.nodes.get_handshake():
                replies: list[Any] = []
                connection.send(handshake)
                await connection.receive(replies, 1)
                self.nodes.check_handshake(replies[0])
        except BaseException:
            await raw_connection.disconnect(nowait=True)
            raise
        return connection

    async def _wait_for_message(
        self, subscriber: AsyncConnection | None, effect: AwaitMessage
    ) -> AsyncConnection | None:
        try:
            if subscriber is None:
                async with asyncio.timeout(self._attempt_timeout_s):
                    subscriber = await self._open_connection(self.nodes.get_node(effect.slot))
                    subscriber.send(pack_command(("SUBSCRIBE", effect.channel)))
                    await subscriber.receive([], 1)
                    if subscriber.errors:
                        raise subscriber.errors[0]
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(effect.timeout_s):
                        await subscriber.receive([], 1)
                    subscriber.skip_replies()
        except redis_errors.RedisError, TimeoutError:
            if subscriber is not None:
                await subscriber.disconnect()
            # Without messages the caller still sees every change, one timeout later.
            await asyncio.sleep(effect.timeout_s)
            return None
        return subscriber
