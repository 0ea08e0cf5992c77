"""Deletes periods and dropped boards in short steps, so that the server never blocks for long.

On a sharded board, a period's drop is a two-phase commit. Every shard except one, the leader, is first
prepared, and then refuses writes. The drop on the leader is the commit, and must happen before the plan's
deadline. A client that finds a prepared shard can therefore tell from the leader whether to commit or to
abort, and a drop never deletes a later write. See lua/maintenance/drop_period.lua.
"""

import math
import os
from collections.abc import Mapping

from cutline.errors import Conflict, Unavailable
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.requests import execute_requests
from cutline.storage import key_registry, scripts
from cutline.storage.keys import CatalogKeys, PeriodShard
from cutline.storage.period_state import DropPlan
from cutline.storage.scripts import DropProgress, DropStep, ScriptRequest
from cutline.transport.effects import Op, Sleep, build_command, build_transaction, parse_time_us

#: How long prepared shards wait for the leader's commit. The timeout doubles with each attempt.
_COMMIT_TIMEOUT_S = 0.5
_POLL_S = 0.005


def _run_drop_step(
    handle: BoardHandle, requests: Mapping[PeriodShard, ScriptRequest[DropProgress]]
) -> Op[dict[PeriodShard, int]]:
    """Return the cursor of each period shard that has more records to delete."""
    replies = zip(requests, (yield from execute_requests(handle, list(requests.values()))), strict=True)
    return {period_shard: reply.cursor for period_shard, reply in replies if reply.cursor is not None}


def _run_step_on_all_shards(
    handle: BoardHandle, period: str, step: DropStep, plan: DropPlan | None = None
) -> Op[dict[PeriodShard, int]]:
    return _run_drop_step(
        handle,
        {
            x: scripts.build_drop_request(x, step, plan=plan)
            for x in period_states.get_period_shards(handle, period)
        },
    )


def _delete_records(
    handle: BoardHandle, cursors: dict[PeriodShard, int], max_steps: float = math.inf
) -> Op[int]:
    steps = 0
    while cursors and steps < max_steps:
        cursors = yield from _run_drop_step(
            handle,
            {
                x: scripts.build_drop_request(x, "delete_records", cursor=cursor)
                for x, cursor in cursors.items()
            },
        )
        steps += 1
    return steps


def _resolve_prepared_drop(handle: BoardHandle, period: str, plan: DropPlan) -> Op[None]:
    """Commit the prepared shards if the leader has, abort them after the deadline, or else sleep."""
    leader = handle.shards[plan.leader].get_period_shard(period)
    now, stored = yield from handle.executor.execute(
        build_transaction(leader.shard.slot, [("TIME",), ("GET", leader.state_key)])
    )
    if period_states.parse_state(leader, stored).committed_drop_plan == plan:
        yield from _run_step_on_all_shards(handle, period, "commit_follower", plan)
    elif parse_time_us(now) >= (plan.until_us or 0):
        yield from _run_step_on_all_shards(handle, period, "abort", plan)
    else:
        yield Sleep(_POLL_S)


def recover_period_drop(handle: BoardHandle, period: str, max_steps: float = math.inf) -> Op[int]:
    """Finish a period's drop if it is committed, or else abort it. Return the number of steps."""
    period_shards = period_states.get_period_shards(handle, period)
    while True:
        states = yield from period_states.read_states(handle, period_shards)
        prepared_plans = [each.drop_plan for each in states if each.drop_plan and not each.is_dropping]
        if not prepared_plans:
            break
        yield from _resolve_prepared_drop(handle, period, prepared_plans[0])
    cursors = {}
    for period_shard, state in zip(period_shards, states, strict=True):
        if state.drop_cursor is not None:
            cursors[period_shard] = state.drop_cursor
        elif period_shard.due_task == b"drop":
            period_shard.due_task = None
    for plan in {each.committed_drop_plan for each in states} - {None}:
        # The shards were not read atomically, so one that was read early may have been prepared since.
        cursors = yield from _run_step_on_all_shards(handle, period, "commit_follower", plan)
    return (yield from _delete_records(handle, cursors, max_steps))


def record_expired_period(handle: BoardHandle, period: str, metadata_field: str) -> Op[None]:
    period_shards = period_states.get_period_shards(handle, period)
    yield from execute_requests(
        handle,
        [
            scripts.build_drop_request(period_shard, "record_expiry", metadata_field=metadata_field)
            for period_shard in period_shards
        ],
    )


def drop_period(
    handle: BoardHandle,
    period: str,
    max_steps: float = math.inf,
    *,
    expired: bool = False,
    lock_owner: str | None = None,
    require_all_locked: bool = True,
) -> Op[int]:
    """Drop a period, and return the number of steps. `expired` means that `retain` drops it.

    With `lock_owner`, only the shards that it has locked are dropped. If `require_all_locked` is set, any
    other stored shard raises `Conflict`.
    """
    session, commit_timeout_s = handle.session, _COMMIT_TIMEOUT_S
    period_shards = period_states.get_period_shards(handle, period)
    deadline = session.start_deadline()
    while True:
        # The script does not check the revision, so this read is what refuses the handle of a dropped board.
        states = dict(
            zip(period_shards, (yield from period_states.read_states(handle, period_shards)), strict=True)
        )
        if any(state.has_pending_drop for state in states.values()):
            steps = yield from recover_period_drop(handle, period, max_steps)
            if steps >= max_steps:
                return steps
            continue
        stored = [x for x in period_shards if states[x].incarnation is not None]
        selected = [x for x in stored if lock_owner in (None, states[x].lock_owner)]
        if require_all_locked and selected != stored:
            raise Conflict(f"another process or a failover has released the lock on period {period!r}")
        if not selected:
            return 0
        (leader, *others), until_us = selected, None
        if others:
            yield from session.resync_clock(leader.shard.slot)
            until_us = session.get_server_time_us() + int(commit_timeout_s * 1_000_000)
        plan = DropPlan(os.urandom(8), leader.shard.index, until_us, lock_owner, expired)
        prepare_requests = [
            scripts.build_drop_request(x, "prepare", plan=plan, incarnation=states[x].incarnation)
            for x in others
        ]
        if all(reply.prepared for reply in (yield from execute_requests(handle, prepare_requests))):
            commit_request = scripts.build_drop_request(
                leader, "commit_leader", plan=plan, incarnation=states[leader].incarnation
            )
            if (yield from _run_drop_step(handle, {leader: commit_request})):
                return 1 + (yield from recover_period_drop(handle, period, max_steps - 1))
        if deadline.has_expired():
            raise Unavailable(
                f"period {period!r} of board {handle.name!r} kept changing, and was not dropped"
            )
        commit_timeout_s *= 2


def delete_board_keys(handle: BoardHandle) -> Op[None]:
    """Delete every key of a board that has left the catalog. Any client can repeat this after a crash."""
    executor, shards = handle.executor, handle.shards
    # Without its revision key a shard refuses every write, so its list of periods is final.
    yield from executor.execute_all(
        [build_command(shard.slot, "DEL", shard.revision_key, writes=True) for shard in shards]
    )
    period_names = yield from executor.execute_all(
        [build_command(shard.slot, "SMEMBERS", shard.periods_key) for shard in shards]
    )
    for name in sorted({name.decode() for names in period_names for name in names}):
        yield from _delete_records(
            handle, (yield from _run_step_on_all_shards(handle, name, "drop_with_board"))
        )
    key_names = [spec.name for spec in key_registry.select_keys(key_registry.Scope.SHARD)]
    yield from executor.execute_all(
        [
            build_command(shard.slot, "UNLINK", *(shard.key_prefix + name for name in key_names), writes=True)
            for shard in shards
        ]
    )
    catalog = CatalogKeys(handle.session.prefix)
    yield from executor.execute(
        build_command(catalog.slot, "HDEL", catalog.dropped, handle.definition.id, writes=True)
    )
