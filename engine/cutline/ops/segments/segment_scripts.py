"""Wrappers of the scripts that only boards with segments need."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from cutline.ops.segments.partition_plan import PartitionPlan
from cutline.storage.definition import pack_sequence
from cutline.storage.keys import PeriodShard, Shard
from cutline.storage.scripts.script import LuaScript, ScriptRequest
from cutline.transport.effects import PackedCall

# Partitioning adds a bounded amount, and an erasure depends on it, so it must work at `maxmemory`.
PARTITION_SEGMENT_LOG = LuaScript("segments/partition_segment_log", "allow-oom")
REGISTER_LABELS = LuaScript("segments/register_labels")
FREE_VALUES = LuaScript("segments/free_values", "allow-oom")
ACKNOWLEDGE_MOVES = LuaScript("segments/acknowledge_moves", "allow-oom")

_ARGUMENTS_PER_COMMAND = 2000

type FreeingAction = Literal["mark", "unlist", "release"]


def build_partition_request(period_shard: PeriodShard, plan: PartitionPlan) -> ScriptRequest[bool]:
    """Build a request that stores `plan`. Its result is False if another client partitioned first."""
    keys = [*period_shard.shard.write_keys, period_shard.state_key, *period_shard.segment_keys]
    parts = keys.index(period_shard.segment_parts_key) + 1
    puts: dict[int, list[bytes]] = {parts: [item for pair in plan.parts.items() for item in pair]}
    deletions: dict[int, list[bytes]] = {parts: plan.obsolete_parts}
    for segment, entry in plan.changed.items():
        index = keys.index(period_shard.get_segment_index_key(segment[0])) + 1
        if entry.player_count:
            puts.setdefault(index, []).extend((segment[1:], entry.encode()))
        else:
            deletions.setdefault(index, []).append(segment[1:])
    arguments = {
        "periods": [period_shard.get_assumptions()],
        "log_bytes": plan.log_bytes,
        "trailer": plan.trailer,
        "new_trailer": plan.build_trailer(),
        "puts": list(_pack_argument_chunks(puts)),
        "deletions": list(_pack_argument_chunks(deletions)),
        "refill": plan.refill,
    }
    return ScriptRequest(PARTITION_SEGMENT_LOG, period_shard.shard, [period_shard], keys, arguments, bool)


def _pack_argument_chunks(arguments_by_key: Mapping[int, list[bytes]]) -> Iterator[tuple[int, bytes]]:
    for key_index, arguments in arguments_by_key.items():
        for first in range(0, len(arguments), _ARGUMENTS_PER_COMMAND):
            yield key_index, pack_sequence(arguments[first : first + _ARGUMENTS_PER_COMMAND])


def build_register_labels_request(
    shard: Shard, labels: Sequence[bytes], token: bytes, is_replicated: bool
) -> ScriptRequest[list[tuple[bytes, bool]]]:
    """Build a request that reserves codes for `labels`.

    Its result has, for each label, the segment or the reason for rejection, and whether `token` owns it.
    """
    keys = shard.write_keys + shard.value_keys
    return ScriptRequest(
        REGISTER_LABELS,
        shard,
        [],
        keys,
        {"labels": labels, "token": token, "replicated": is_replicated},
        list,
    )


def build_free_values_request(
    shard: Shard, action: FreeingAction, segments: Sequence[bytes], token: bytes, revision: bytes | None
) -> ScriptRequest[int]:
    """Build a request that applies `action` to `segments`, and returns the number that it changed."""
    arguments: dict[str, object] = {"action": action, "segments": segments, "token": token}
    arguments |= {"revision": revision, "is_first_shard": shard.index == 0}
    return ScriptRequest(FREE_VALUES, shard, [], shard.write_keys + shard.value_keys, arguments, int)


def build_defer_freeing_request(shard: Shard, is_deferred: bool) -> ScriptRequest[int]:
    arguments = {"action": "defer", "is_deferred": is_deferred}
    return ScriptRequest(FREE_VALUES, shard, [], shard.write_keys + shard.value_keys, arguments, int)


def build_acknowledge_moves_call(shard: Shard, pending_moves: Mapping[bytes, bytes]) -> PackedCall:
    """Build a call that deletes `pending_moves`, unless their stored values have changed."""
    return ACKNOWLEDGE_MOVES.build_call(
        shard.slot, [shard.pending_moves_key], *(item for pair in pending_moves.items() for item in pair)
    )
