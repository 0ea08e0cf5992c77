"""A worker's caches of open boards and of recent replies."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from cutline.aio import Board, Database
from cutline.client.backend import get_backend
from cutline.errors import BoardNotFound, InvalidInput
from cutline.http import limits
from cutline.http.metrics import ServiceMetrics
from cutline.http.responses import HttpReply
from cutline.model.results import Standing

_MAX_CACHED_BOARDS = 1024


class BoardCache:
    def __init__(self, db: Database, metrics: ServiceMetrics) -> None:
        self._db, self._metrics = db, metrics
        self._boards: dict[str, Board] = {}
        self.get_cached = self._boards.get

    async def open(self, name: str) -> Board:
        """Read the board's definition and return the board. An unchanged board keeps its caches."""
        try:
            board = await self._db.board(name)
        except BoardNotFound:
            self.evict(name)
            raise
        cached, handle = self.get_cached(name), get_backend(board).handle
        if cached is not None and get_backend(cached).handle.definition == handle.definition:
            return cached
        if len(self._boards) >= _MAX_CACHED_BOARDS:
            self.evict(next(iter(self._boards)))
        handle.observe_calls(self._metrics.make_shard_counter(name))
        # No request may block the event loop. Reads and writes refresh the definition asynchronously.
        handle.refreshes_on_access = False
        self._boards[name] = board
        return board

    def evict(self, name: str) -> None:
        self._boards.pop(name, None)


@dataclass(slots=True)
class ListingScope:
    """The part of the ranking that a cached reply shows, which determines the writes that invalidate it."""

    #: The period selector of the request.
    period: str | None
    #: The last rank that the reply shows.
    depth: int
    #: Whether it is of a segment or of an earlier period.
    is_separate_view: bool = False
    #: Every player down to `depth`, once the reply is built.
    players: set[str | None] | None = None

    def may_include(self, write: Standing, requested_period: str | None, may_fall: bool) -> bool:
        if self.is_separate_view or self.period not in (requested_period, write.period):
            # The standing does not describe the write's segments or its other periods.
            return True
        return write.rank_low <= self.depth or (
            may_fall and (self.players is None or write.player in self.players)
        )


class _CachedReply(NamedTuple):
    started_s: float
    listing: ListingScope | None
    reply: "asyncio.Task[HttpReply]"


class ReplyCache:
    """Lets identical requests share one read and one encoding, until the reply is `max_age_s` old."""

    def __init__(self) -> None:
        self._by_board: dict[str, dict[Hashable, _CachedReply]] = {}

    async def get_or_build(
        self,
        board: str,
        key: Hashable,
        build_reply: Callable[[], Coroutine[Any, Any, HttpReply]],
        listing: ListingScope | None = None,
        max_age_s: float = limits.MAX_REPLY_AGE_S,
    ) -> HttpReply:
        replies, now = self._by_board.setdefault(board, {}), time.monotonic()
        cached = replies.get(key)
        if cached is None or now - cached.started_s >= max_age_s:
            cached = replies[key] = _CachedReply(now, listing, asyncio.create_task(build_reply()))
            # Every request that waits for the task may be cancelled before it fails.
            cached.reply.add_done_callback(lambda task: task.cancelled() or task.exception())
            asyncio.get_running_loop().call_later(limits.MAX_REPLY_AGE_S, self._evict, board, key, cached)
        try:
            if not cached.reply.done():
                await asyncio.wait([cached.reply])
            return cached.reply.result()
        except Exception:
            self._evict(board, key, cached)
            raise

    def invalidate(self, board: str, is_affected: Callable[[ListingScope], bool] | None = None) -> None:
        """Evict the listings that `is_affected` selects, or all replies, so that a writer reads its write."""
        for key, cached in list(self._by_board.get(board, {}).items()):
            if is_affected is None or (cached.listing and is_affected(cached.listing)):
                self._evict(board, key, cached)

    def _evict(self, board: str, key: Hashable, cached: _CachedReply) -> None:
        replies = self._by_board.get(board, {})
        if replies.get(key) is cached:
            del replies[key]
            if not replies:
                del self._by_board[board]


def select_view(board: Board, params: object) -> Board:
    """Return the view of the period and the segment that `params` selects."""
    period, segment = getattr(params, "period", None), getattr(params, "segment", None)
    ago = getattr(params, "ago", 0)
    if period is not None:
        board = board.period(period, ago)
    elif ago:
        raise InvalidInput("ago needs a period, such as weekly", "ago")
    return board if segment is None else board.segment(*segment.split(":", 1))
