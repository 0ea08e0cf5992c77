"""The state that one worker's requests share, and the worker's background tasks."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cutline import aio, server
from cutline.client.backend import get_backend
from cutline.errors import CutlineError, Unavailable
from cutline.http.caches import BoardCache, ReplyCache
from cutline.http.events import BroadcastRegistry
from cutline.http.metrics import ServiceMetrics
from cutline.http.metrics_collector import MetricsCollector
from cutline.http.settings import ServiceSettings
from cutline.ops.maintenance.scheduler import MaintenanceScheduler
from cutline.transport.effects import Op, build_command
from cutline.transport.session import Session

_log = logging.getLogger("cutline.http")

_PING_INTERVAL_S, _PINGS_PER_INTERVAL = 0.25, 6
_PROMOTER_INTERVAL_S = 1.0
_ERROR_LOG_INTERVAL_S = 10.0


def _ping_nodes(session: Session) -> Op[list[object]]:
    yield from session.ensure_ready()
    return (
        yield from session.executor.try_execute_all(
            [build_command(slot, "PING") for slot in session.executor.nodes.list_node_slots()]
        )
    )


class Service:
    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self.db = aio.connect(
            settings.url,
            prefix=settings.prefix,
            region=settings.region,
            timeout=settings.timeout_s,
            max_age=settings.max_age,
            gather_ms=settings.gather_ms,
        )
        self.metrics = ServiceMetrics()
        self.boards = BoardCache(self.db, self.metrics)
        self.metrics_collector = MetricsCollector(self.db)
        self.reply_cache = ReplyCache()
        self.broadcasts = BroadcastRegistry()
        self.in_flight = 0
        self.in_flight_by_player = Counter[str]()
        #: Whether no server replied to the last ping. Requests then fail at once, without a timeout.
        self.redis_down = False
        self._last_logged_s: dict[type, float] = {}

    async def ping_redis(self) -> bool:
        """Return whether every server replies now. While only some do, their shards are still served."""
        try:
            driver, session = get_backend(self.db)
            replies = await driver.run(_ping_nodes(session))
        except CutlineError as error:
            replies = [error]
        # Any other error counts as a reply: an ACL user may be denied PING and nothing else.
        failures = [reply for reply in replies if isinstance(reply, Unavailable)]
        down = len(failures) == len(replies)
        if down != self.redis_down:
            _log.warning(f"Redis is not answering: {failures[0]}" if down else "Redis answers again")
        self.redis_down = down
        return not failures and get_backend(self.db).session.modules is not None

    def log_error(self, error: CutlineError) -> None:
        """Log each type of error at most once per interval, so that an outage does not flood the log."""
        now, last = time.monotonic(), self._last_logged_s.get(type(error))
        if last is None or now - last > _ERROR_LOG_INTERVAL_S:
            self._last_logged_s[type(error)] = now
            _log.warning("%s: %s", type(error).__name__, error)

    async def _monitor_redis(self) -> None:
        while True:
            await self.ping_redis()
            if self.redis_down and self.settings.embedded:
                await self._restart_embedded_server()
            # However many workers and nodes there are, an idle service sends few pings.
            pings = self.settings.workers * len(get_backend(self.db).driver.nodes.list_node_slots())
            for _ in range(1 + pings // _PINGS_PER_INTERVAL):
                await asyncio.sleep(_PING_INTERVAL_S)
                if self.redis_down or self.in_flight:
                    break

    async def _restart_embedded_server(self) -> None:
        # A server that was told to stop has removed its socket, and is left stopped.
        if Path(unquote(urlsplit(self.settings.url).path)).exists():
            try:
                await asyncio.to_thread(server.ensure)
            except CutlineError as error:
                self.log_error(error)

    async def _run_promoter(self) -> None:
        """Run maintenance in every worker, which is safe and needs no failover when a worker dies."""
        driver, session = get_backend(self.db)
        scheduler = MaintenanceScheduler(session, _PROMOTER_INTERVAL_S, share=1 / self.settings.workers)
        while True:
            failures, sleep_s = list[CutlineError](), _PROMOTER_INTERVAL_S
            try:
                if not self.redis_down:
                    failures, sleep_s = await driver.run(scheduler.run_tick())
            except Exception:
                _log.exception("the promoter failed, and will try again")
            for error in failures:
                self.log_error(error)
            await asyncio.sleep(sleep_s)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(work) for work in (self._monitor_redis(), self._run_promoter())]
        try:
            yield
        finally:
            self.broadcasts.close()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self.db.close()
