"""The state of one database connection: its executor, server capabilities, clock offset and write ids."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cutline.errors import CutlineError, UnsuitableServer
from cutline.transport import permissions
from cutline.transport.cache import ClientCache
from cutline.transport.deadline import Deadline
from cutline.transport.effects import (
    CommandArgument,
    Op,
    PackedCall,
    build_command,
    pack_command,
    parse_time_us,
)
from cutline.transport.executor import CallExecutor, raise_first_error
from cutline.transport.nodes import NodeRouter
from cutline.transport.settings import ConnectionSettings
from cutline.transport.slots import build_key_in_slot

MIN_REDIS_VERSION = (7, 0)
MIN_WAITAOF_VERSION = (7, 2)
MODULE_COMMANDS = {"tdigest": "TDIGEST.ADD", "cms": "CMS.INCRBY"}
_CLOCK_SYNC_INTERVAL_US = 60_000_000
_MAX_CLOCK_DRIFT_US = 1_000_000


class WriteId(NamedTuple):
    """Identifies a write. A writer has at most one in flight, so a repeated `sequence` is a resend."""

    writer: bytes
    sequence: int
    #: When the write was first sent, in microseconds by the server's clock.
    sent: int


@dataclass(slots=True)
class ServerCapabilities:
    """The version, settings and permissions that one server reports."""

    slot: int
    info: dict[str, str]
    modules: list[str]
    #: Commands of the scripts that the ACL user may not run.
    denied_commands: list[str]
    #: Why the server did not run the script that determines `modules` and `denied_commands`.
    script_error: CutlineError | None


class Session:
    def __init__(self, nodes: NodeRouter, settings: ConnectionSettings) -> None:
        self.executor = CallExecutor(nodes, settings)
        self.settings = settings
        self.prefix = settings.prefix.encode()
        self.cache = ClientCache()
        #: The module sketches that every server has; None until the first call.
        self.modules: tuple[str, ...] | None = None
        #: The offsets of the server's clock and of the local wall clock from the monotonic clock.
        self._clock_offset_us = self._wall_offset_us = time.time_ns() // 1000 - _get_monotonic_us()
        self._clock_synced_us = _get_monotonic_us()
        #: The last write of each writer that has none in flight.
        self._idle_writers: list[WriteId] = []
        self._pid = os.getpid()
        self._last_timestamp_us = 0

    @property
    def clustered(self) -> bool:
        return self.executor.nodes.clustered

    def start_deadline(self) -> Deadline:
        """Return a deadline that expires after the connection's `timeout`."""
        return Deadline(self.settings.timeout)

    def ensure_ready(self) -> Op[tuple[str, ...]]:
        """Check the servers once, and return the module sketches that they all have."""
        if self.modules is None:
            servers = yield from self.inspect_servers()
            for server in servers:
                if problem := find_version_problem(server.info) or find_eviction_problem(server.info):
                    raise UnsuitableServer(problem)
                if server.script_error:
                    raise server.script_error
            yield from self._check_wait_support(servers)
            self.executor.denied_commands = sorted(
                {name for server in servers for name in server.denied_commands}
            )
            self.modules = tuple(name for name in MODULE_COMMANDS if all(name in s.modules for s in servers))
        return self.modules

    def inspect_servers(self) -> Op[list[ServerCapabilities]]:
        """Discover the servers that calls go to, and return the capabilities of each."""
        nodes = self.executor.nodes
        if nodes.topology is None:
            (server,) = yield from self._inspect_slots([0])
            if server.info.get("cluster_enabled") != "1":
                return [server]
            nodes.join_cluster()
        yield from self.executor.discover_topology()
        return (yield from self._inspect_slots(nodes.list_node_slots()))

    def _inspect_slots(self, slots: list[int]) -> Op[list[ServerCapabilities]]:
        replies = yield from self.executor.try_execute_all(
            [build_command(s, command) for s in slots for command in ("INFO", "TIME")]
        )
        servers = []
        for slot, info_reply, time_reply in zip(slots, replies[::2], replies[1::2], strict=True):
            info = parse_info(raise_first_error([info_reply])[0])
            if info.get("redis_mode", info.get("server_mode")) == "sentinel":
                raise UnsuitableServer("this is a Sentinel: connect with redis+sentinel://host:port/service")
            self._set_clock(raise_first_error([time_reply])[0])
            servers.append(ServerCapabilities(slot, info, [], [], None))
        self.executor.has_connected = True
        if self.clustered or servers[0].info.get("cluster_enabled") != "1":
            server_permissions = yield from permissions.fetch_permissions(self.executor, self.prefix, slots)
            for server, permission_by_command in zip(servers, server_permissions, strict=True):
                if isinstance(permission_by_command, CutlineError):
                    server.script_error = permission_by_command
                    continue
                server.modules = [
                    name
                    for name, command in MODULE_COMMANDS.items()
                    if permission_by_command[command] != "unknown"
                ]
                server.denied_commands = [
                    command for command, permission in permission_by_command.items() if permission == "denied"
                ]
        return servers

    def _check_wait_support(self, servers: list[ServerCapabilities]) -> Op[None]:
        """Raise if `wait_aof` or `wait_replicas` would apply every write and then fail to confirm it."""
        settings = self.settings
        if settings.read_only or not (settings.wait_aof or settings.wait_replicas):
            return
        if settings.wait_aof and any(_parse_version(s.info) < MIN_WAITAOF_VERSION for s in servers):
            raise UnsuitableServer("wait_aof needs Redis 7.2 or later")
        if settings.wait_aof and any(server.info.get("aof_enabled") != "1" for server in servers):
            raise UnsuitableServer("wait_aof needs the append-only file: set appendonly to yes")
        probe = ("WAITAOF", 0, 0, 1) if settings.wait_aof else ("WAIT", 0, 1)
        yield from self.executor.execute_all([build_command(server.slot, *probe) for server in servers])
        for server in servers if settings.wait_aof else ():
            if not (yield from self._is_aof_synced(server.slot)):
                raise UnsuitableServer(
                    "wait_aof needs the append-only file to be synced: set appendfsync to everysec or always"
                )

    def _is_aof_synced(self, slot: int) -> Op[bool]:
        if policy := (yield from self.read_server_config(slot, ["appendfsync"])).get("appendfsync"):
            return policy != "no"
        # CONFIG is unavailable, so test WAITAOF on a write that leaves no key behind.
        key, wait_ms = build_key_in_slot(self.prefix, slot), int(self.settings.attempt_timeout_s * 800)
        probe: list[tuple[CommandArgument, ...]] = [("SET", key, 1), ("DEL", key), ("WAITAOF", 1, 0, wait_ms)]
        (reply,) = yield from self.executor.attempt_once(
            [PackedCall(slot, b"".join(map(pack_command, probe)), 3)]
        )
        return isinstance(reply, Exception) or bool(reply[0])

    def read_server_config(self, slot: int, names: Sequence[str]) -> Op[dict[str, str]]:
        """Return the available settings. Each is read alone, since an unknown name can fail a request."""
        replies = yield from self.executor.try_execute_all(
            [build_command(slot, "CONFIG", "GET", name) for name in names]
        )
        return {each[0].decode(): each[1].decode() for each in replies if each and isinstance(each, list)}

    def resync_clock(self, slot: int) -> Op[None]:
        self._set_clock((yield from self.executor.execute(build_command(slot, "TIME"))))

    def _set_clock(self, reply: Sequence[bytes]) -> None:
        server_us, self._clock_synced_us = parse_time_us(reply), _get_monotonic_us()
        self._clock_offset_us = server_us - self._clock_synced_us
        self._wall_offset_us = time.time_ns() // 1000 - self._clock_synced_us
        if self._last_timestamp_us > server_us + _MAX_CLOCK_DRIFT_US:
            # The server's clock was ahead and has been corrected.
            self._last_timestamp_us = 0

    def is_clock_stale(self) -> bool:
        """Return whether the clock offset is old, or the machine has slept or changed its clock."""
        monotonic_us = time.monotonic_ns() // 1000
        jump_us = abs(time.time_ns() // 1000 - monotonic_us - self._wall_offset_us)
        return jump_us > _MAX_CLOCK_DRIFT_US or monotonic_us - self._clock_synced_us > _CLOCK_SYNC_INTERVAL_US

    def sync_clock_if_stale(self, slot: int) -> Op[None]:
        if self.is_clock_stale():
            # If Redis is unavailable, the write that follows reports it.
            (reply,) = yield from self.executor.attempt_once([build_command(slot, "TIME")])
            if not isinstance(reply, Exception):
                self._set_clock(reply)

    def get_server_time_us(self) -> int:
        """Estimate the server's time from the monotonic clock, which wall clock changes do not affect."""
        return _get_monotonic_us() + self._clock_offset_us

    def allocate_timestamps(self, count: int) -> int:
        """Return the first of `count` consecutive tie-break timestamps, later than all earlier ones."""
        first = max(self.get_server_time_us(), self._last_timestamp_us + 1)
        self._last_timestamp_us = first + count - 1
        return first

    def begin_write(self) -> WriteId:
        if self._pid != os.getpid():
            # If a forked child reused its parent's writer ids, shards would take its writes for resends.
            self._idle_writers, self._pid = [], os.getpid()
        try:
            last = self._idle_writers.pop()
        except IndexError:
            return WriteId(os.urandom(8), 1, self.get_server_time_us())
        sent = time.monotonic_ns() // 1000 + self._clock_offset_us
        return tuple.__new__(WriteId, (last.writer, last.sequence + 1, sent))

    def end_write(self, write_id: WriteId) -> None:
        """Allow reuse of the writer of an answered call. An unanswered one stays reserved for `settle`."""
        self._idle_writers.append(write_id)


def _get_monotonic_us() -> int:
    return time.monotonic_ns() // 1000


def parse_info(reply: bytes) -> dict[str, str]:
    lines = reply.decode(errors="replace").splitlines()
    return {name: value for name, _, value in (line.partition(":") for line in lines)}


def _parse_version(info: dict[str, str]) -> tuple[int, ...]:
    return tuple(map(int, info.get("redis_version", "0.0").split(".")[:2]))


def format_server_version(info: dict[str, str]) -> str:
    valkey = info.get("valkey_version")
    return f"Valkey {valkey}" if valkey else f"Redis {info['redis_version']}"


def find_version_problem(info: dict[str, str]) -> str | None:
    if _parse_version(info) >= MIN_REDIS_VERSION:
        return None
    return f"Cutline needs Redis 7.0 or later, and this server is {info.get('redis_version')}"


def find_eviction_problem(info: dict[str, str]) -> str | None:
    policy = info.get("maxmemory_policy", "")
    if not policy.startswith("allkeys"):
        return None
    return (
        f"the server's maxmemory-policy is {policy}, which could delete board data. "
        "Set maxmemory-policy to noeviction, or to one of the volatile policies"
    )
