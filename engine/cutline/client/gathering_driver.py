"""Batches concurrent asyncio calls of one kind into shared script calls.

The first call is sent on the next iteration of the event loop, so an idle client adds no latency. Calls that
arrive while it is in flight are sent together, in order, when it returns. With `gather_ms`, batches are at
least that far apart, unless enough calls are queued to fill a script.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any

from cutline.errors import Unavailable
from cutline.model.results import Standing
from cutline.model.values import Score
from cutline.ops.core.handle import BoardView
from cutline.ops.read import standings
from cutline.ops.write import single
from cutline.storage.rows import WriteRows
from cutline.transport.aio import AsyncDriver
from cutline.transport.effects import Op

#: Takes a view, the gathered items and the shared arguments; returns a result or an error for each item.
type BatchOperation = Callable[..., Op[Sequence[Any]]]
type _CallQueue = deque[tuple[Any, "asyncio.Future[Any]", float]]

_ITEMS_PER_SHARD = 128


class GatheringDriver(AsyncDriver):
    def __init__(self, target: object, *, replicas: bool, attempt_timeout_s: float) -> None:
        super().__init__(target, replicas=replicas, attempt_timeout_s=attempt_timeout_s)
        self._queues: dict[Hashable, _CallQueue] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(
        self, view: BoardView, row: WriteRows, standing: bool, max_age: float | None
    ) -> Awaitable[single.SingleWriteResult]:
        return self.enqueue_call(single.submit_each, view, row, standing, max_age)

    def read_standing(
        self, view: BoardView, encoded_id: bytes, max_age: float | None
    ) -> Awaitable[Standing | None]:
        return self.enqueue_call(standings.read_standings_by_id, view, encoded_id, max_age)

    def read_standing_with_segments(
        self, view: BoardView, encoded_id: bytes, max_age: float | None
    ) -> Awaitable[Standing | None]:
        return self.enqueue_call(standings.read_standings_with_segments, view, encoded_id, max_age)

    def read_score_standing(
        self, view: BoardView, sort_value: Score, max_age: float | None
    ) -> Awaitable[Standing]:
        return self.enqueue_call(standings.read_standings_by_sort_value, view, sort_value, max_age)

    def enqueue_call(
        self, op: BatchOperation, view: BoardView, item: Any, *shared_arguments: Hashable
    ) -> "asyncio.Future[Any]":
        loop = asyncio.get_running_loop()
        # The key has the board's id, so that calls through different handles of one board are batched too.
        key = loop, op, view.handle.definition.id, view.selector, view.handle.segment, shared_arguments
        queue = self._queues.get(key)
        if queue is None:
            queue = self._queues[key] = deque()
            # A separate task, so that cancelling one caller does not cancel the batch.
            task = loop.create_task(self._drain_queue(queue, op, view, shared_arguments, key))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        future = loop.create_future()
        queue.append((item, future, time.monotonic()))
        return future

    async def _drain_queue(
        self,
        queue: _CallQueue,
        op: BatchOperation,
        view: BoardView,
        shared_arguments: Sequence[Any],
        key: Hashable,
    ) -> None:
        futures: list[asyncio.Future[Any]] = []
        try:
            while queue:
                next_batch_at = time.monotonic() + view.handle.session.settings.gather_ms / 1000
                items, futures = self._take_batch(queue, view)
                try:
                    results = await self.run(op(view, items, *shared_arguments)) if items else []
                except Exception as error:
                    results = [error] * len(items)
                for future, result in zip(futures, results, strict=True):
                    if future.done():
                        continue
                    if isinstance(result, Exception):
                        future.set_exception(result)
                    else:
                        future.set_result(result)
                if len(queue) < _ITEMS_PER_SHARD and (wait_s := next_batch_at - time.monotonic()) > 0:
                    await asyncio.sleep(wait_s)
        finally:
            del self._queues[key]
            for future in [*futures, *(entry[1] for entry in queue)]:
                future.cancel()

    @staticmethod
    def _take_batch(queue: _CallQueue, view: BoardView) -> "tuple[list[Any], list[asyncio.Future[Any]]]":
        timeout_s = view.handle.session.settings.timeout
        expired_before, max_items = time.monotonic() - timeout_s, _ITEMS_PER_SHARD * len(view.handle.shards)
        items: list[Any] = []
        futures = []
        while queue and len(items) < max_items:
            item, future, queued_at = queue.popleft()
            if future.done():
                continue
            if queued_at < expired_before:
                future.set_exception(
                    Unavailable(f"the call waited {timeout_s:g} s for its turn and was not sent")
                )
            else:
                items.append(item)
                futures.append(future)
        return items, futures

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        await asyncio.gather(*[task for task in self._tasks if task.get_loop() is loop])
        await super().close()
