"""The checks of `cutline doctor`. They only read, and work on servers that `connect` would refuse."""

import time
from collections.abc import Iterator
from typing import Literal

import msgspec

from cutline.transport.effects import Op, build_command
from cutline.transport.session import (
    MODULE_COMMANDS,
    ServerCapabilities,
    Session,
    find_eviction_problem,
    find_version_problem,
    format_server_version,
)

#: "fail": Cutline refuses the server or it refuses writes. "unknown": the server does not report it.
type Severity = Literal["ok", "unknown", "warn", "fail"]
type _CheckResult = tuple[Severity, str]

_MAX_CLOCK_SKEW_S = 1.0
_MAX_REPLICA_LAG_S = 10


class Finding(msgspec.Struct, frozen=True):
    #: The primary's address in a cluster or under Sentinel, else None.
    server: str | None
    check: str
    level: Severity
    message: str


def diagnose_servers(session: Session) -> Op[list[Finding]]:
    servers = yield from session.inspect_servers()
    findings = []
    for server in servers:
        setting_names = ["appendfsync", "save", "aof-load-truncated"]
        config = yield from session.read_server_config(server.slot, setting_names)
        results = {
            "version": _check_version(server.info),
            "eviction": _check_eviction(server.info),
            "memory": _check_memory(server.info),
            "persistence": _check_persistence(server.info, config),
            "torn-log": _check_aof_truncation(server.info, config),
            "modules": _check_modules(server, servers),
            "replicas": _check_replicas(server.info),
            "permissions": _check_permissions(server),
            "clock": (yield from _check_clock(session, server.slot)),
        }
        node = session.executor.nodes.get_node(server.slot)
        address = node and f"{node[0]}:{node[1]}"
        findings += [Finding(address, check, *result) for check, result in results.items()]
    return sorted(findings, key=lambda finding: finding.server or "")


def _check_version(info: dict[str, str]) -> _CheckResult:
    if problem := find_version_problem(info):
        return "fail", problem
    return "ok", format_server_version(info)


def _check_eviction(info: dict[str, str]) -> _CheckResult:
    if problem := find_eviction_problem(info):
        return "fail", problem
    if "maxmemory_policy" not in info:
        return "unknown", "the server does not report maxmemory-policy; it must not be an allkeys policy"
    return "ok", f"{info['maxmemory_policy']} cannot delete board data"


def _check_memory(info: dict[str, str]) -> _CheckResult:
    used, limit = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    if not limit:
        return "ok", f"{used / 2**20:,.1f} MiB used, with no maxmemory"
    message = f"{used / 2**20:,.1f} of {limit / 2**20:,.1f} MiB used"
    if used >= limit:
        return "fail", f"{message}, so writes are refused: raise maxmemory or remove data"
    return ("warn", f"{message}: raise maxmemory soon") if used > 0.8 * limit else ("ok", message)


def _check_persistence(info: dict[str, str], config: dict[str, str]) -> _CheckResult:
    for name in ("aof_last_write_status", "rdb_last_bgsave_status", "aof_last_bgrewrite_status"):
        if info.get(name, "ok") != "ok":
            return "fail", f"the server could not write to disk ({name}): see its log"
    if info.get("aof_enabled") != "1":
        lost = "everything" if config.get("save") == "" else "all since the last snapshot"
        return "warn", f"a crash loses {lost}: set appendonly to yes"
    match config.get("appendfsync"):
        case "always":
            return "ok", "the append-only file is synced before each reply"
        case "everysec":
            return "ok", "the append-only file is synced each second; wait_aof=True waits for it"
        case "no":
            return "warn", "the append-only file is never synced: set appendfsync to everysec or always"
    return "ok", "the append-only file is on"


def _check_aof_truncation(info: dict[str, str], config: dict[str, str]) -> _CheckResult:
    if info.get("aof_enabled") != "1":
        return "ok", "there is no append-only file for a crash to tear"
    match config.get("aof-load-truncated"):
        case "no":
            return "ok", "after a crash inside a write, the server waits for redis-check-aof --fix"
        case "yes":
            return "warn", (
                "after a crash inside a write, a later restart can apply half of it: set aof-load-truncated "
                "to no, or run BGREWRITEAOF straight after each restart that follows a crash"
            )
    return "unknown", "the server does not report aof-load-truncated; audit your boards after a crash"


def _check_modules(server: ServerCapabilities, servers: list[ServerCapabilities]) -> _CheckResult:
    if server.script_error:
        return "unknown", "the server would not run the script that asks"
    if len(server.modules) == len(MODULE_COMMANDS):
        return "ok", "t-digest and count-min are available"
    if any(set(other.modules) - set(server.modules) for other in servers):
        return "fail", "other primaries have the RedisBloom module and this one lacks it: load it here too"
    return "ok", "no t-digest or count-min; boards keep the same bounds and interpolate inside them"


def _parse_replicas(info: dict[str, str]) -> Iterator[dict[str, str]]:
    for index in range(int(info.get("connected_slaves", 0))):
        if line := info.get(f"slave{index}"):
            yield dict(pair.split("=", 1) for pair in line.split(","))


def _check_replicas(info: dict[str, str]) -> _CheckResult:
    if info.get("role") == "slave":
        if info.get("master_link_status") != "up":
            return "fail", "this is a replica that has lost its primary, so its answers are stale"
        return "warn", "this is a replica: it serves reads only"
    attached = list(_parse_replicas(info))
    if not attached:
        return "warn", "none, so losing this machine loses the data since its last backup"
    lagging = [
        each for each in attached if each["state"] != "online" or int(each["lag"]) > _MAX_REPLICA_LAG_S
    ]
    if lagging:
        return (
            "warn",
            f"{len(lagging)} of {len(attached)} are still syncing or over {_MAX_REPLICA_LAG_S} s behind",
        )
    return "ok", f"{len(attached)} online"


def _check_permissions(server: ServerCapabilities) -> _CheckResult:
    if server.script_error:
        return "fail", f"this user cannot run scripts: {server.script_error}"
    if server.denied_commands:
        return "warn", f"this user can only read; to write it also needs {', '.join(server.denied_commands)}"
    return "ok", "this user may run every command of the scripts"


def _check_clock(session: Session, slot: int) -> Op[_CheckResult]:
    started = time.monotonic()
    seconds, microseconds = yield from session.executor.execute(build_command(slot, "TIME"))
    uncertainty_s = (time.monotonic() - started) / 2
    ahead_s = int(seconds) + int(microseconds) / 1e6 - (session.settings.clock() - uncertainty_s)
    if abs(ahead_s) - uncertainty_s > _MAX_CLOCK_SKEW_S:
        side = "ahead of" if ahead_s > 0 else "behind"
        return "warn", f"{abs(ahead_s):,.1f} s {side} this machine, which shifts periods and ties: run NTP"
    return "ok", f"within {max(0.001, abs(ahead_s) + uncertainty_s) * 1000:,.0f} ms of this machine"
