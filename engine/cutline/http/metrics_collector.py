"""Reads every board's metrics for /metrics, within the scrape timeout."""

import asyncio
import time
from typing import NamedTuple

from cutline.aio import Database
from cutline.errors import BoardNotFound, Conflict, FormatError, InvalidInput, RefillPending, UnsuitableServer
from cutline.http import limits
from cutline.model.health import BoardInfo

METRIC_QUANTILES = (0.25, 0.5, 0.75, 0.9, 0.99, 0.999)
_MAX_CONCURRENT_READS = 4


class BoardMetrics(NamedTuple):
    info: BoardInfo
    #: Scores by quantile, and by the badge that they earn.
    quantiles: dict[str, float]
    badges: dict[str, float]


class CollectedMetrics(NamedTuple):
    per_board: list[BoardMetrics]
    board_count: int
    #: The age of the oldest board's metrics.
    age_s: float


class MetricsCollector:
    def __init__(self, db: Database) -> None:
        self._db = db
        #: By board: the time of the last attempt, and its result.
        self._last_results: dict[str, tuple[float, BoardMetrics | None]] = {}

    async def collect(self) -> CollectedMetrics:
        """Read the boards, least recently read first, so that every board is eventually refreshed."""
        names, started = await self._db.boards(), time.monotonic()
        waiting = iter(sorted(names, key=lambda name: self._last_results.get(name, (0.0,))[0]))

        async def read_pending() -> None:
            for name in waiting:
                self._last_results[name] = time.monotonic(), await self._read_board(name)
                if time.monotonic() - started > limits.SCRAPE_TIMEOUT_S:
                    return

        for outcome in await asyncio.gather(
            *(read_pending() for _ in range(_MAX_CONCURRENT_READS)), return_exceptions=True
        ):
            if outcome:
                raise outcome
        self._last_results = {name: self._last_results[name] for name in names if name in self._last_results}
        oldest = min((at for at, _ in self._last_results.values()), default=started)
        return CollectedMetrics(
            [each for _, each in self._last_results.values() if each], len(names), time.monotonic() - oldest
        )

    async def _read_board(self, name: str) -> BoardMetrics | None:
        try:
            board = await self._db.board(name)
            info = await board.info()
            if not info.players:
                return BoardMetrics(info, {}, {})
            snapshot = await board.period(info.period).snapshot()
        except BoardNotFound, Conflict, InvalidInput, FormatError, RefillPending, UnsuitableServer:
            # A board that was just dropped, is between seasons or is unreadable must not fail the scrape.
            return None
        scores = snapshot.quantile(METRIC_QUANTILES).tolist() if snapshot.total else []
        badges = {badge: score for badge, score in snapshot.badge_scores().items() if score is not None}
        return BoardMetrics(info, dict(zip(map(str, METRIC_QUANTILES), scores, strict=False)), badges)
