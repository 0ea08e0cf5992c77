"""Finds which of the commands that the scripts run a server has, and which the ACL user may run.

Redis checks a script's commands one by one and never rolls back, so a denied one would leave a write
partly applied. The client therefore rejects such a user's writes before sending them.
"""

from pathlib import Path

from cutline.errors import CutlineError
from cutline.transport.effects import Op, PackedCall, build_command
from cutline.transport.executor import CallExecutor
from cutline.transport.slots import build_key_in_slot

#: The scripts' commands by minimum arity. COMMAND INFO would report that, but some services block it.
#: PUBLISH is omitted, because without it watchers only fall back to polling.
_COMMANDS_BY_ARITY = {
    1: "TIME",
    2: "DEL EXISTS GET HGETALL HKEYS HRANDFIELD MGET PTTL SCARD SMEMBERS UNLINK XLEN ZPOPMAX TDIGEST.CREATE",
    3: "APPEND EXPIRE HDEL HEXISTS HGET HMGET HSCAN RENAME SADD SET SISMEMBER SMISMEMBER SREM SUNIONSTORE "
    "ZRANK ZREM ZSCORE TDIGEST.ADD TDIGEST.QUANTILE",
    4: "GETRANGE HINCRBY HSET HSETNX SETRANGE XRANGE XTRIM ZADD ZCOUNT ZRANGE CMS.INCRBY CMS.INITBYDIM",
    5: "XADD",
}
SCRIPT_COMMANDS = {
    command: arity for arity, commands in _COMMANDS_BY_ARITY.items() for command in commands.split()
}


def _build_permissions_call(slot: int, prefix: bytes) -> PackedCall:
    script = b"#!lua flags=no-writes\n" + Path(__file__).with_name("commands.lua").read_bytes()
    return build_command(
        slot,
        "EVAL",
        script,
        1,
        build_key_in_slot(prefix, slot),
        *(x for pair in SCRIPT_COMMANDS.items() for x in pair),
    )


def fetch_permissions(
    executor: CallExecutor, prefix: bytes, slots: list[int]
) -> Op[list[dict[str, str] | CutlineError]]:
    """Return, for the server of each slot, whether each command is "allowed", "denied" or "unknown"."""
    results: list[dict[str, str] | CutlineError] = []
    replies = yield from executor.attempt_once([_build_permissions_call(slot, prefix) for slot in slots])
    for slot, reply in zip(slots, replies, strict=True):
        if isinstance(reply, Exception):
            # The slot may be moving to another node, so ask again through another of this node's slots.
            (reply,) = yield from executor.try_execute_all(
                [_build_permissions_call(executor.nodes.get_other_slot(slot), prefix)]
            )
        failed = isinstance(reply, CutlineError)
        results.append(reply if failed else dict(zip(SCRIPT_COMMANDS, map(bytes.decode, reply), strict=True)))
    return results
