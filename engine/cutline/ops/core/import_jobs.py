"""The stored state of a file import: the plan of its latest run, and each shard's checkpoint in it.

A checkpoint advances in the same script as its rows, and a call is rejected unless it starts there.
lua/lib/checkpoints.lua says what a drop does to it.
"""

from collections.abc import Mapping
from typing import Literal

import msgspec

from cutline.errors import Conflict
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.transport.effects import Op, build_command, build_transaction


class ImportPlan(msgspec.Struct, frozen=True):
    """Fixes the row order that checkpoints refer to, however the board changes before a run resumes."""

    job: str
    run: int
    #: By hash; by day and then hash, so that a call touches few periods; or merged to one row a player.
    order: Literal["rows", "days", "players"]
    #: With "players", how many of each shard's best come first.
    top_count: int = msgspec.field(name="leaders")
    #: The tie-break timestamp of the file's first row.
    first_timestamp_us: int = msgspec.field(name="first_stamp")
    #: The sum of the checkpoints when the run is finished.
    total: int = 0
    #: The periods for rows without an event time, so that a run resumed on a later day uses the same ones.
    periods: tuple[str, ...] | None = None
    #: How many kinds of period and seasons the board had. The number can only grow.
    kinds: int = 0

    @property
    def checkpoint_name(self) -> str:
        return f"{self.job}:{self.run}"

    @property
    def invalidation_field(self) -> str:
        return f"{self.checkpoint_name}:void"


def read_latest_plan(handle: BoardHandle, job: str) -> Op[ImportPlan | None]:
    first_shard = handle.shards[0]
    run = yield from handle.executor.execute(
        build_command(first_shard.slot, "HGET", first_shard.metadata_key, job)
    )
    if run is None:
        return None
    stored = yield from handle.executor.execute(
        build_command(first_shard.slot, "HGET", first_shard.metadata_key, f"{job}:{int(run)}:plan")
    )
    return msgspec.json.decode(stored, type=ImportPlan)


def store_plan(handle: BoardHandle, plan: ImportPlan) -> Op[None]:
    first_shard, name, encoded = handle.shards[0], f"{plan.checkpoint_name}:plan", msgspec.json.encode(plan)
    commands: list[tuple[bytes | str | int, ...]] = [
        ("HSETNX", first_shard.metadata_key, name, encoded),
        ("HSET", first_shard.metadata_key, plan.job, plan.run),
        ("HGET", first_shard.metadata_key, name),
    ]
    *_, stored = yield from handle.executor.execute(
        build_transaction(first_shard.slot, commands, writes=True)
    )
    if stored != encoded:
        raise Conflict(f"another run of the same import has just begun on board {handle.name!r}")


def update_plan(handle: BoardHandle, plan: ImportPlan) -> Op[None]:
    shard, encoded = handle.shards[0], msgspec.json.encode(plan)
    yield from handle.executor.execute(
        build_command(
            shard.slot, "HSET", shard.metadata_key, f"{plan.checkpoint_name}:plan", encoded, writes=True
        )
    )


def read_checkpoints(handle: BoardHandle, plan: ImportPlan) -> Op[list[int]]:
    replies = yield from handle.executor.execute_all(
        [build_command(s.slot, "HGET", s.metadata_key, plan.checkpoint_name) for s in handle.shards]
    )
    # Redis 7.2 has stored some as 1e+8.
    return [int(float(reply or 0)) for reply in replies]


def is_invalidated(handle: BoardHandle, plan: ImportPlan) -> Op[bool]:
    """Return whether a dropped or closed period lacks rows that precede the checkpoints."""
    return any(
        (
            yield from handle.executor.execute_all(
                [
                    build_command(s.slot, "HEXISTS", s.metadata_key, plan.invalidation_field)
                    for s in handle.shards
                ]
            )
        )
    )


def reset_checkpoints(handle: BoardHandle, plan: ImportPlan) -> Op[None]:
    """Restart the run from its first row. Periods that still have its rows skip them."""
    yield from handle.executor.execute_all(
        [
            build_command(s.slot, "HDEL", s.metadata_key, plan.checkpoint_name, writes=True)
            for s in handle.shards
        ]
    )
    yield from handle.executor.execute_all(
        [
            build_command(
                s.slot,
                "HDEL",
                s.metadata_key,
                plan.invalidation_field,
                f"{plan.checkpoint_name}:passed",
                writes=True,
            )
            for s in handle.shards
        ]
    )


def choose_first_timestamp_us(handle: BoardHandle, row_span: int) -> Op[int]:
    """Return the start of `row_span` microseconds that follow all earlier writes, and end now if possible."""
    replies = yield from handle.executor.execute_all(
        [build_command(s.slot, "HGET", s.writers_key, "stamp") for s in handle.shards]
    )
    return max(
        handle.session.get_server_time_us() - row_span, *(int(float(reply or 0)) + 1 for reply in replies)
    )


def read_period_imports(handle: BoardHandle, period: str) -> Op[dict[str, list[int]]]:
    """Return each shard's checkpoint for every import with rows in `period`, by the import's stored plan."""
    first_shard, period_shards = handle.shards[0], period_states.get_period_shards(handle, period)
    flat_replies = yield from handle.executor.execute_all(
        [build_command(x.shard.slot, "HGETALL", x.checkpoints_key) for x in period_shards]
    )
    checkpoints = [
        dict(zip(flat_reply[::2], map(int, flat_reply[1::2]), strict=True)) for flat_reply in flat_replies
    ]
    names = sorted(set().union(*checkpoints))
    plans = yield from handle.executor.execute_all(
        [build_command(first_shard.slot, "HGET", first_shard.metadata_key, name + b":plan") for name in names]
    )
    return {
        plan.decode(): [each.get(name, 0) for each in checkpoints]
        for name, plan in zip(names, plans, strict=True)
        if plan
    }


def restore_period_imports(handle: BoardHandle, period: str, imports: Mapping[str, list[int]]) -> Op[None]:
    """Store the result of `read_period_imports` in a restored period.

    An import is skipped if the board has a different number of shards or a different plan for the run.
    """
    first_shard = handle.shards[0]
    for stored, positions in imports.items():
        plan = msgspec.json.decode(stored, type=ImportPlan)
        latest_plan = yield from read_latest_plan(handle, plan.job)
        if len(positions) != len(handle.shards) or (
            latest_plan and latest_plan.run == plan.run and latest_plan != plan
        ):
            continue
        calls = [
            build_command(s.slot, "HSET", s.metadata_key, plan.invalidation_field, 1, writes=True)
            for s in handle.shards
        ]
        for period_shard, position in zip(
            period_states.get_period_shards(handle, period), positions, strict=True
        ):
            calls += [
                build_command(
                    period_shard.shard.slot,
                    "HSET",
                    period_shard.checkpoints_key,
                    plan.checkpoint_name,
                    position,
                    writes=True,
                )
            ] * bool(position)
        if not latest_plan or latest_plan.run < plan.run:
            fields = f"{plan.checkpoint_name}:plan", stored, plan.job, plan.run
            calls.append(
                build_command(first_shard.slot, "HSET", first_shard.metadata_key, *fields, writes=True)
            )
        yield from handle.executor.execute_all(calls)
