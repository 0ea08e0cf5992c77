"""Wrappers of the scripts that maintain, close, lock and drop periods."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from cutline.storage.keys import PeriodShard, Shard
from cutline.storage.migrations import format_1_keys, format_2
from cutline.storage.period_state import DropPlan
from cutline.storage.scripts.script import LuaScript, ScriptPayload, ScriptRequest

GET_DUE_TASKS = LuaScript("maintenance/get_due_tasks", "no-writes")
PROMOTE = LuaScript("maintenance/run_task")
# These free memory or add a bounded amount, and must work on a server at `maxmemory`.
PROMOTE_FOR_READ = LuaScript("maintenance/run_task", "allow-oom")
MODERATE = LuaScript("maintenance/update_status", "allow-oom")
DROP_PERIOD = LuaScript("maintenance/drop_period", "allow-oom")
UPDATE_LOCK = LuaScript("maintenance/update_lock", "allow-oom")
PRUNE_IDEMPOTENCY_KEYS = LuaScript("maintenance/prune_idempotency_keys", "allow-oom")
SCRUB_CUTOFFS = LuaScript("maintenance/scrub_cutoffs", "allow-oom")

_BUCKETS_PER_SCAN = 64
_SPLITS_PER_STEP = 48
_SPLITS_PER_RESERVE = 400
_BUCKETS_PER_DROP_STEP = 400

type DropStep = Literal[
    "record_expiry",
    "prepare",
    "commit_leader",
    "commit_follower",
    "abort",
    "drop_with_board",
    "delete_records",
]


class DropProgress(NamedTuple):
    """The state of one shard after a step of a drop."""

    #: The hash at which the deletion continues. None if there is nothing to delete.
    cursor: int | None
    #: Whether the shard rejects writes until the plan is committed or aborted.
    prepared: bool = False


def build_promote_request(
    period_shard: PeriodShard,
    *,
    reset: bool = False,
    reserve: int | None = None,
    min_tier_size: int | None = None,
    for_read: bool = False,
) -> ScriptRequest[bool]:
    """Build a request for one step of the due task. The reply updates `period_shard.due_task`.

    `reset` starts a repair, `reserve` creates buckets for that many players, and `min_tier_size` grows the
    tier to that size. With `for_read`, the step also runs on a server at `maxmemory`.
    """
    keys = period_shard.shard.write_keys + period_shard.list_maintenance_keys() + period_shard.segment_keys
    if reset:
        keys += format_1_keys.list_sketch_keys(period_shard.key_prefix)
    if reserve is not None or period_shard.due_task == b"grow":
        keys += period_shard.list_split_keys(_SPLITS_PER_STEP if reserve is None else _SPLITS_PER_RESERVE)
    else:
        keys += period_shard.list_scan_keys(period_shard.scan_cursor, _BUCKETS_PER_SCAN)[0]
    arguments = {
        "periods": [period_shard.get_assumptions()],
        "start": reset and "reset",
        "reserve": reserve,
        "min_tier_size": min_tier_size,
    }
    rebuild = partial(
        build_promote_request,
        period_shard,
        reset=reset,
        reserve=reserve,
        min_tier_size=min_tier_size,
        for_read=for_read,
    )
    return ScriptRequest(
        PROMOTE_FOR_READ if for_read else PROMOTE,
        period_shard.shard,
        [period_shard],
        keys,
        arguments,
        bool,
        rebuild,
    )


def build_due_tasks_request(period_shards: Sequence[PeriodShard]) -> ScriptRequest[bool]:
    """Build a request that refreshes the due task of `period_shards`, which must share one shard."""
    shard = period_shards[0].shard
    arguments = {"periods": [period_shard.get_assumptions() for period_shard in period_shards]}
    return ScriptRequest(
        GET_DUE_TASKS,
        shard,
        period_shards,
        [shard.revision_key, *(x.state_key for x in period_shards)],
        arguments,
        bool,
    )


def build_prune_request(shard: Shard, limit: int) -> ScriptRequest[int]:
    """Build a request that deletes up to `limit` expired idempotency keys, and returns their number."""
    return ScriptRequest(
        PRUNE_IDEMPOTENCY_KEYS, shard, [], [*shard.write_keys, shard.idempotency_key], {"limit": limit}, int
    )


def build_scrub_cutoffs_request(period_shard: PeriodShard, encoded_id: bytes) -> ScriptRequest[bool]:
    """Build a request that removes `encoded_id` from the cutoffs, and returns whether it was in one."""
    arguments = {"periods": [period_shard.get_assumptions()], "encoded_id": encoded_id}
    keys = period_shard.shard.write_keys + period_shard.list_maintenance_keys()
    return ScriptRequest(SCRUB_CUTOFFS, period_shard.shard, [period_shard], keys, arguments, bool)


def build_drop_request(
    period_shard: PeriodShard,
    step: DropStep,
    *,
    plan: DropPlan | None = None,
    incarnation: int | None = None,
    cursor: int | None = None,
    metadata_field: str | None = None,
) -> ScriptRequest[DropProgress]:
    """Build one step of a drop. lua/maintenance/drop_period.lua lists the arguments of each `step`."""
    shard = period_shard.shard
    keys = [
        *shard.write_keys,
        shard.journal_key,
        shard.metadata_key,
        period_shard.checkpoints_key,
        *period_shard.list_maintenance_keys(),
        *format_1_keys.list_sketch_keys(period_shard.key_prefix),
    ]
    keys += period_shard.cdf_keys + period_shard.segment_keys
    arguments = {
        "periods": [period_shard.get_assumptions()],
        "step": step,
        "plan": plan and plan._asdict(),
        "incarnation": incarnation,
        "metadata_field": metadata_field,
    }
    if cursor is not None:
        bucket_keys, end = period_shard.list_scan_keys(cursor, _BUCKETS_PER_DROP_STEP)
        arguments |= {"from": cursor, "to": end, "first_key_index": len(keys) + 1}
        keys += bucket_keys
        keys += [key for page_key in bucket_keys for key in format_2.list_hash_keys(page_key)]

    def parse_payload(payload: ScriptPayload) -> DropProgress:
        shard.cache.invalidate(period_shard.log_key, period_shard.cdf_key)
        period_shard.due_task = b"drop" if payload else None
        if isinstance(payload, bool):
            return DropProgress(None, payload)
        period_shard.bucket_count, next_cursor = payload
        return DropProgress(next_cursor)

    return ScriptRequest(DROP_PERIOD, shard, [], keys, arguments, parse_payload)


def build_lock_request(
    shard: Shard,
    action: Literal["lock_board", "unlock_board", "lock_period", "unlock_period"],
    lock_owner: str,
    period: str | None = None,
    *,
    require_empty: bool = False,
    restored: bool = False,
    close_sequence: int | None = None,
) -> ScriptRequest[bool]:
    """Build a request that locks or unlocks `period` or the whole shard, and returns whether it did."""
    period_shards = [] if period is None else [shard.get_period_shard(period)]
    arguments = {
        "action": action,
        "lock_owner": lock_owner,
        "require_empty": require_empty,
        "restored": restored,
        "close_sequence": close_sequence,
    }
    return _build_moderation_request(UPDATE_LOCK, shard, period_shards, **arguments)


def build_moderate_period_request(
    period_shard: PeriodShard, action: Literal["close", "reopen"], close_sequence: int
) -> ScriptRequest[bool]:
    return _build_moderation_request(
        MODERATE, period_shard.shard, [period_shard], action=action, close_sequence=close_sequence
    )


def build_moderate_player_request(
    shard: Shard, action: Literal["unban", "disinherit", "erase"], encoded_id: bytes
) -> ScriptRequest[bool]:
    """Build a request for lua/maintenance/update_status.lua, which returns whether anything changed."""
    return _build_moderation_request(MODERATE, shard, [], action=action, encoded_id=encoded_id)


def _build_moderation_request(
    script: LuaScript, shard: Shard, period_shards: list[PeriodShard], **arguments: object
) -> ScriptRequest[bool]:
    keys = [
        *shard.write_keys,
        shard.journal_key,
        shard.evictions_key,
        shard.inherited_bans_key,
        *shard.region_keys,
        *(period_shard.state_key for period_shard in period_shards),
    ]
    return ScriptRequest(
        script, shard, [], keys, arguments | {"periods": [x.get_assumptions() for x in period_shards]}, bool
    )
