"""Applies changes of segment to the running periods that the original write did not include."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import batched, compress

from cutline.ops.core import cursors, period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.rows import rows_from_ids
from cutline.ops.segments import segment_scripts
from cutline.ops.write.period_routes import MAX_PERIODS_PER_CALL
from cutline.storage.outboxes import unpack_msgpack
from cutline.storage.rows import WriteRows
from cutline.storage.scripts import ShardWriteResult, WriteMode
from cutline.transport.effects import Op, build_command

PLAYERS_PER_STEP = 500
#: `dispatch.send_rows`. It is a parameter because `dispatch` imports this module.
type RowSender = Callable[[BoardHandle, WriteRows, WriteMode, Sequence[str]], Op[list[ShardWriteResult]]]


def apply_pending_moves(handle: BoardHandle, send_rows: RowSender) -> Op[int]:
    """Apply each pending move to the open periods that were running at its time. Return the move count."""
    if not handle.assignment_periods:
        return 0
    calls = [build_command(shard.slot, "HLEN", shard.pending_moves_key) for shard in handle.shards]
    sizes = yield from handle.executor.execute_all(calls)
    move_count = 0
    for shard in compress(handle.shards, sizes):
        flat_reply = yield from cursors.scan_all(
            handle.executor, shard.slot, "HSCAN", shard.pending_moves_key
        )
        # Periods are listed after the moves, so no other period can hold the players' old values.
        periods = yield from period_states.list_stored_periods(handle)
        for chunk in batched(flat_reply, 2 * PLAYERS_PER_STEP, strict=False):
            pending_moves = dict(zip(chunk[::2], chunk[1::2], strict=True))
            for running, encoded_ids in _group_by_running_periods(handle, pending_moves, periods).items():
                for names in batched(running, MAX_PERIODS_PER_CALL, strict=False):
                    yield from send_rows(handle, rows_from_ids(handle, encoded_ids), WriteMode("move"), names)
            yield from handle.executor.execute(
                segment_scripts.build_acknowledge_moves_call(shard, pending_moves)
            )
            move_count += len(pending_moves)
    return move_count


def filter_running_periods(handle: BoardHandle, periods: Iterable[str], at_us: int) -> tuple[str, ...]:
    return tuple(name for name in periods if not handle.calendar.has_ended(name, at_us))


def _group_by_running_periods(
    handle: BoardHandle, pending_moves: Mapping[bytes, bytes], periods: Sequence[str]
) -> dict[tuple[str, ...], list[bytes]]:
    """Group players by the periods running at their move, whose server time starts each entry."""
    server_us, now_us = handle.session.get_server_time_us(), handle.get_time_us()
    by_age: dict[int, list[bytes]] = {}
    for encoded_id, entry in pending_moves.items():
        moved_us, _ = unpack_msgpack(entry, 2)
        by_age.setdefault(max(0, int(server_us - moved_us) // 10**6), []).append(encoded_id)
    groups: dict[tuple[str, ...], list[bytes]] = {}
    for age_s, encoded_ids in by_age.items():
        if running := filter_running_periods(handle, periods, now_us - age_s * 10**6):
            groups.setdefault(running, []).extend(encoded_ids)
    return groups
