"""The server that a benchmark runs on, and the key prefix that confines its writes."""

import os
import platform
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import redis

import cutline
from cutline import server
from cutline.client.backend import get_backend
from cutline.errors import InvalidInput, Unavailable, UnsuitableServer
from cutline.server.process import RedisConfig
from cutline_bench.planning.memory import ServerProfile
from cutline_bench.server_version import get_server_version

_TIMEOUT_S = 120
_LAZYFREE_TIMEOUT_S = 30
_SLOW_LOG_CONFIG: RedisConfig = {"slowlog-log-slower-than": "1000", "slowlog-max-len": "100000"}


class ServerUsage(NamedTuple):
    """Running totals over all primaries."""

    cpu_s: float
    #: Includes the commands that scripts call.
    commands: int


class BenchmarkEnvironment:
    def __init__(self, url: str, db: cutline.Database, prefix: str, is_temporary: bool) -> None:
        self.url, self.db, self.prefix, self.is_temporary = url, db, prefix, is_temporary
        self.clustered = get_backend(db).session.clustered
        self._serial = count()
        self.client: Any
        try:
            if self.clustered:
                self.client = redis.RedisCluster.from_url(url, socket_timeout=_TIMEOUT_S)
            else:
                # A dedicated connection bypasses the pool, which is redis-py's fastest configuration.
                self.client = redis.Redis.from_url(
                    url, socket_timeout=_TIMEOUT_S, single_connection_client=True
                )
        except ValueError:
            raise InvalidInput("the baselines need a redis://, rediss:// or unix:// URL", "redis") from None
        primaries = self.client.get_primaries() if self.clustered else ()
        self._nodes: list[Any] = [self.client.get_redis_connection(n) for n in primaries] or [self.client]
        self.primaries = len(self._nodes)
        self._last_slowlog_ids = [-1] * len(self._nodes)

    def make_name(self, label: str) -> str:
        return f"{label}-{next(self._serial)}"

    def make_key(self, label: str) -> str:
        return f"{self.prefix}:{self.make_name(label)}"

    def _sum_info_fields(self, section: str, *fields: str) -> Any:
        return sum(info.get(f, 0) for info in (n.info(section) for n in self._nodes) for f in fields)

    def read_usage(self) -> ServerUsage:
        infos = [node.info("cpu", "stats") for node in self._nodes]
        return ServerUsage(
            sum(info["used_cpu_sys"] + info["used_cpu_user"] for info in infos),
            sum(info["total_commands_processed"] for info in infos),
        )

    def read_usage_since(self, before: ServerUsage) -> ServerUsage:
        now = self.read_usage()
        return ServerUsage(now.cpu_s - before.cpu_s, now.commands - before.commands - len(self._nodes))

    def read_slow_commands(self) -> list[tuple[bytes, int]] | None:
        """Return this run's new slow log entries as (command, microseconds), or None if access is denied."""
        found, prefix = [], self.prefix.encode()
        for index, node in enumerate(self._nodes):
            try:
                entries = [
                    entry for entry in node.slowlog_get(-1) if entry["id"] > self._last_slowlog_ids[index]
                ]
            except redis.ResponseError:
                return None
            self._last_slowlog_ids[index] = max(
                (entry["id"] for entry in entries), default=self._last_slowlog_ids[index]
            )
            found += [
                (entry["command"], entry["duration"]) for entry in entries if prefix in entry["command"]
            ]
            if self.is_temporary:
                node.slowlog_reset()
        return found

    def read_longest_ms(self) -> float | None:
        """Return the longest duration from `read_slow_commands`, or None if there is none."""
        return max((us for _, us in self.read_slow_commands() or ()), default=0) / 1000 or None

    def wait_for_lazyfree(self) -> None:
        deadline = time.monotonic() + _LAZYFREE_TIMEOUT_S
        while self._sum_info_fields("memory", "lazyfree_pending_objects") and time.monotonic() < deadline:
            time.sleep(0.002)

    def measure_memory_bytes(self) -> int:
        """Return `used_memory` without client buffers, after deleted keys have been freed."""
        if self.is_temporary:
            self.client.slowlog_reset()
            # Lua's uncollected garbage counts as used memory, and varies by a megabyte.
            self.client.script_flush()
        self.wait_for_lazyfree()
        if self.is_temporary:
            # The reported size of client buffers is inaccurate by up to 100 KB, so close the clients instead.
            self.client.connection_pool.disconnect()
            self.client.client_kill_filter(_type="normal")
            return int(self.client.info("memory")["used_memory"])
        infos = [node.info("memory") for node in self._nodes]
        return sum(info["used_memory"] - info.get("mem_clients_normal", 0) for info in infos)

    def measure_resident_bytes(self) -> int:
        """Return the resident size of a temporary server, after its allocator has released unused pages."""
        self.client.memory_purge()
        # INFO reports a sample that the server refreshes every 100 ms.
        time.sleep(0.25)
        return int(self.client.info("memory")["used_memory_rss"])

    def get_server_profile(self) -> ServerProfile:
        info = self._nodes[0].info("server", "memory")
        allocator = "libc" if info.get("mem_allocator") == "libc" else "jemalloc"
        modules = len(self.get_sketches()) > 1
        # Valkey calls itself Redis 7.2, but from 9.1 its sorted sets are as small as Redis 8.8's.
        if ServerProfile(str(info.get("valkey_version", "0.0"))).is_at_least(9, 1):
            return ServerProfile("8.8", allocator, modules)
        return ServerProfile(str(info["redis_version"]), allocator, modules)

    def get_sketches(self) -> tuple[str, ...]:
        return ("bands", *get_backend(self.db).driver.run(get_backend(self.db).session.ensure_ready()))

    def require_free_memory(self, needed_bytes: float) -> None:
        """Refuse a load that would fill the server, and so stop its other writers or evict their keys."""
        infos = [node.info("memory") for node in self._nodes]
        limits = [info.get("maxmemory") or info.get("total_system_memory") for info in infos]
        if all(limits):
            free = sum(limits) - sum(info["used_memory"] for info in infos)
            if needed_bytes > 0.8 * free:
                raise UnsuitableServer(
                    f"this needs about {needed_bytes / 1e6:,.0f} MB, over 80% of the {free / 1e6:,.0f} MB "
                    "that the server has free. Use fewer --players"
                )

    def delete_keys(self) -> None:
        """Delete every key under the prefix. A second pass finds what an interrupted call still wrote."""
        for node in self._nodes * 2:
            cursor = None
            while cursor != 0:
                cursor, keys = node.scan(cursor or 0, match=f"{self.prefix}:*", count=2000)
                if keys:
                    self.client.unlink(*keys)

    def describe(self) -> dict[str, str]:
        yours = f"yours, a cluster of {len(self._nodes)} primaries" if self.clustered else "yours"
        return {
            "server": get_server_version(self._nodes[0]),
            "where": "throwaway, on a Unix socket" if self.is_temporary else yours,
            "allocator": self.get_server_profile().allocator,
            "sketches": ", ".join(self.get_sketches()),
            **{package: version(package) for package in ("cutline", "redis", "hiredis")},
            "python": platform.python_version(),
            "client": f"{_get_cpu_model()}, {os.cpu_count()} cores, {platform.system()} {platform.machine()}",
        }


def _get_cpu_model() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    named = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(named, platform.processor() or "unknown processor")


@contextmanager
def open_environment(
    url: str | None = None, *, modules: bool = True, server_binary: Path | None = None
) -> Iterator[BenchmarkEnvironment]:
    """Connect to `url`, or to a temporary server. Every key that was written is deleted on exit."""
    prefix = f"cutline-bench-{secrets.token_hex(4)}"
    with ExitStack() as stack:
        address = url or stack.enter_context(
            server.scratch(modules=modules, settings=_SLOW_LOG_CONFIG, binary=server_binary)
        )
        db = stack.enter_context(cutline.connect(address, prefix=prefix, timeout=_TIMEOUT_S))
        try:
            bench_env = BenchmarkEnvironment(address, db, prefix, is_temporary=not url)
            stack.callback(bench_env.client.close)
            try:
                yield bench_env
            finally:
                if url:
                    bench_env.delete_keys()
        except redis.RedisError as error:
            raise Unavailable(f"the benchmark under the prefix {prefix} stopped: {error}") from error
