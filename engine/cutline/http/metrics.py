"""Prometheus metrics: counters summed over the workers, and gauges read from Redis at each scrape."""

import os
from collections.abc import Callable, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from cutline.http.metrics_collector import CollectedMetrics

_LATENCY_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)
_BOARD_GAUGES = {
    "players": ("cutline_players", "Players in the board's current period."),
    "bounds_width_percent": ("cutline_bounds_width_percent", "The widest bounds, in percentile points."),
}
_SHARD_GAUGES = {
    "players": ("cutline_shard_players", "Players on the shard."),
    "tier": ("cutline_shard_tier_players", "Players in the shard's exact tier, its reserve included."),
    "reserve": ("cutline_shard_reserve_players", "Players that the tier can lose before a refill."),
    "journal_backlog": ("cutline_shard_journal_backlog", "Changes waiting in the shard's journal."),
}
_REGION_GAUGES = {
    "backlog": ("cutline_region_backlog", "This region's changes that another still lacks."),
    "lag_seconds": ("cutline_region_lag_seconds", "The age of the oldest of those changes."),
    "broken": ("cutline_region_broken", "Whether one of the two regions must be seeded."),
}
_SERVER_GAUGES = {
    "used_memory": ("cutline_redis_memory_bytes", "Memory that Redis has allocated."),
    "used_memory_rss": ("cutline_redis_resident_bytes", "Memory that Redis holds from the system."),
    "maxmemory": ("cutline_redis_memory_limit_bytes", "The server's maxmemory, or 0."),
    "mem_fragmentation_ratio": ("cutline_redis_fragmentation_ratio", "Resident over allocated memory."),
}


class ServiceMetrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        latency = Histogram(
            "cutline_http_request_duration_seconds",
            "Time from a request's arrival in a worker to its reply.",
            ["method", "route", "status"],
            buckets=_LATENCY_BUCKETS_S,
            registry=self._registry,
        )
        self._latency = cache(latency.labels)
        self._calls = Counter(
            "cutline_shard_calls",
            "Script calls made for requests. Concurrent requests share calls.",
            ["board", "shard"],
            registry=self._registry,
        )

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        self._latency(method, route, status).observe(seconds)

    def make_shard_counter(self, board: str) -> Callable[[int], None]:
        counter = cache(self._calls.labels)
        return lambda shard: counter(board, shard).inc()

    def render(self, gauges: "GaugeCollector") -> bytes:
        counts = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            counts = CollectorRegistry()
            MultiProcessCollector(counts)  # type: ignore[no-untyped-call]
        return generate_latest(counts) + generate_latest(gauges)


class GaugeCollector:
    """The gauges of one scrape. `servers` is empty if Redis did not reply."""

    def __init__(self, servers: dict[str, dict[str, str]], collected: CollectedMetrics | None) -> None:
        self._servers, self._collected = servers, collected
        self._boards = [each.info for each in collected.per_board] if collected else []

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily("cutline_redis_up", "Whether every server answered.", bool(self._servers))
        for field, (name, description) in _SERVER_GAUGES.items():
            family = GaugeMetricFamily(name, description, labels=["node"])
            for node, info in self._servers.items():
                if field in info:
                    family.add_metric([node], float(info[field]))
            yield family
        if self._collected:
            yield from self._collect_score_gauges(self._collected)
        for field, (name, description) in _BOARD_GAUGES.items():
            family = GaugeMetricFamily(name, description, labels=["board"])
            for board in self._boards:
                family.add_metric([board.name], getattr(board, field))
            yield family
        for field, (name, description) in _REGION_GAUGES.items():
            family = GaugeMetricFamily(name, description, labels=["board", "region"])
            for board in self._boards:
                for region in board.regions:
                    family.add_metric([board.name, region.name], getattr(region, field))
            yield family
        for field, (name, description) in _SHARD_GAUGES.items():
            family = GaugeMetricFamily(name, description, labels=["board", "shard"])
            for board in self._boards:
                for index, shard in enumerate(board.shards):
                    if (value := getattr(shard, field)) is not None:
                        family.add_metric([board.name, str(index)], value)
            yield family

    @staticmethod
    def _collect_score_gauges(collected: CollectedMetrics) -> Iterator[GaugeMetricFamily]:
        unread = collected.board_count - len(collected.per_board)
        yield GaugeMetricFamily("cutline_boards", "Boards in the database.", collected.board_count)
        yield GaugeMetricFamily("cutline_boards_unreported", "Boards that have no gauges here.", unread)
        yield GaugeMetricFamily(
            "cutline_boards_age_seconds", "The age of the oldest board's gauges.", collected.age_s
        )
        quantiles = GaugeMetricFamily(
            "cutline_score", "The score at a quantile.", labels=["board", "quantile"]
        )
        badges = GaugeMetricFamily(
            "cutline_badge_score", "The score that earns a badge.", labels=["board", "badge"]
        )
        for board in collected.per_board:
            for family, scores in ((quantiles, board.quantiles), (badges, board.badges)):
                for label, score in scores.items():
                    family.add_metric([board.info.name, label], score)
        yield from (quantiles, badges)
