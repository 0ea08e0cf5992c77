"""Server-sent events. Subscribers to the same top list share one watch, and one encoding of each change."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Hashable
from contextlib import aclosing, suppress

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from cutline.errors import CutlineError
from cutline.http import limits
from cutline.http.problems import HttpError, to_problem
from cutline.http.responses import HttpReply, encode_json
from cutline.http.tokens import PlayerToken
from cutline.model.results import Standings

MEDIA_TYPE = "text/event-stream"
_RETRY_DIRECTIVE = b"retry: 1000\n\n"
#: The dashboard considers a stream dead after it misses two heartbeats.
_HEARTBEAT_S = 5.0
_HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no", "x-content-type-options": "nosniff"}


def _encode_problem_event(error: CutlineError) -> bytes:
    return b"event: problem\ndata: %s\n\n" % encode_json(to_problem(error))


def build_retry_reply(error: CutlineError) -> HttpReply:
    """Return a stream that ends at once.

    `EventSource` reconnects after that, but not after an error status.
    """
    return HttpReply(_RETRY_DIRECTIVE + _encode_problem_event(error), MEDIA_TYPE.encode())


class _Broadcast:
    """Keeps only the newest event, so that a slow subscriber skips ahead and needs no buffer."""

    def __init__(self, changes: AsyncGenerator[Standings]) -> None:
        self.subscriber_count = 0
        self.event = b""
        self.ended = False
        self.changed = asyncio.Event()
        self.task = asyncio.create_task(self._publish_changes(changes))
        self.task.add_done_callback(self._mark_ended)

    async def _publish_changes(self, changes: AsyncGenerator[Standings]) -> None:
        try:
            async with aclosing(changes):
                async for rows in changes:
                    self.event = b"event: top\ndata: %s\n\n" % encode_json(rows)
                    self.changed.set()
                    self.changed.clear()
        except CutlineError as error:
            self.event = _encode_problem_event(error)

    def _mark_ended(self, _: object) -> None:
        self.ended = True
        self.changed.set()

    async def iter_events(self) -> AsyncIterator[bytes]:
        yield _RETRY_DIRECTIVE
        sent = b""
        while sent is not self.event or not self.ended:
            if sent is not self.event:
                sent = self.event
                yield sent
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEARTBEAT_S):
                    await self.changed.wait()
                continue
            yield b": still here\n\n"


class BroadcastRegistry:
    def __init__(self) -> None:
        self._broadcasts: dict[Hashable, _Broadcast] = {}
        self._stream_count = 0
        #: For each player with open streams, the feed key of each stream.
        self._feed_keys_by_player: dict[str, list[Hashable]] = {}
        self._closed = False

    def subscribe(
        self, key: Hashable, watch: Callable[[], AsyncGenerator[Standings]], token: PlayerToken | None
    ) -> "EventStream":
        """Open a stream. With a `token`, it counts against the player's limits and ends at the expiry."""
        broadcast = self._broadcasts.get(key)
        if self._closed:
            raise HttpError(503, "unavailable", "the service is stopping")
        if self._stream_count >= limits.MAX_STREAMS or (
            broadcast is None and len(self._broadcasts) >= limits.MAX_BROADCASTS
        ):
            raise HttpError(503, "overloaded", "too many event streams are open")
        if token:
            self._add_player_stream(token.player, key)
        if broadcast is None or broadcast.ended:
            broadcast = self._broadcasts[key] = _Broadcast(watch())
        broadcast.subscriber_count += 1
        self._stream_count += 1
        remaining_s = token.exp - time.time() if token else None
        return EventStream(broadcast, lambda: self._unsubscribe(key, broadcast, token), remaining_s)

    def _add_player_stream(self, player: str, key: Hashable) -> None:
        feed_keys = [*self._feed_keys_by_player.get(player, ()), key]
        if len(feed_keys) > limits.STREAMS_PER_PLAYER or len(set(feed_keys)) > limits.FEEDS_PER_PLAYER:
            detail = (
                f"a player may have {limits.STREAMS_PER_PLAYER} event streams open, "
                f"of {limits.FEEDS_PER_PLAYER} different lists"
            )
            raise HttpError(503, "overloaded", detail)
        self._feed_keys_by_player[player] = feed_keys

    def _unsubscribe(self, key: Hashable, broadcast: _Broadcast, token: PlayerToken | None) -> None:
        if token:
            self._feed_keys_by_player[token.player].remove(key)
            if not self._feed_keys_by_player[token.player]:
                del self._feed_keys_by_player[token.player]
        broadcast.subscriber_count -= 1
        self._stream_count -= 1
        if not broadcast.subscriber_count:
            broadcast.task.cancel()
            if self._broadcasts.get(key) is broadcast:
                del self._broadcasts[key]

    def close(self) -> None:
        """End every stream, so that a graceful shutdown does not wait for them forever."""
        self._closed = True
        for broadcast in self._broadcasts.values():
            broadcast.task.cancel()


class EventStream:
    status = 200

    def __init__(
        self, broadcast: _Broadcast, unsubscribe: Callable[[], None], timeout_s: float | None
    ) -> None:
        self._broadcast = broadcast
        self._unsubscribe = unsubscribe
        self._timeout_s = timeout_s

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        events = () if scope["method"] == "HEAD" else self._broadcast.iter_events()
        response = StreamingResponse(events, headers=_HEADERS, media_type=MEDIA_TYPE)
        # Granian discards data sent to a disconnected client, so only `receive` reports the disconnect.
        tasks = [
            asyncio.create_task(response.stream_response(send)),
            asyncio.create_task(response.listen_for_disconnect(receive)),
        ]
        try:
            done, _ = await asyncio.wait(tasks, timeout=self._timeout_s, return_when=asyncio.FIRST_COMPLETED)
            if not done:
                await send({"type": "http.response.body", "body": b""})
        finally:
            self._unsubscribe()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
