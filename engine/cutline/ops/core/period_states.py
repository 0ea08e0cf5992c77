"""Reads periods' states with plain commands, which is cheaper than a script."""

from collections.abc import Callable, Sequence
from typing import Any

from cutline.errors import FormatError
from cutline.model.results import PeriodInfo
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.core.revisions import build_contention_error, reconcile_definition, reload_definition
from cutline.storage import period_state
from cutline.storage.keys import ASSIGNMENTS_PERIOD, PeriodShard, Shard
from cutline.storage.period_state import ABSENT_STATE, PeriodState
from cutline.transport.effects import Op, PackedCall, build_command

_STATES_PER_ROUND_TRIP, _STATES_PER_COMMAND = 4096, 256


def parse_state(period_shard: PeriodShard, stored: bytes | None) -> PeriodState:
    """Decode a period's state, and update what `period_shard` caches of it."""
    last_stored, state = period_shard.last_state
    if stored != last_stored:
        try:
            state = period_state.decode_state(stored) if stored else ABSENT_STATE
        except ValueError:
            raise FormatError(
                f"the key {period_shard.state_key.decode()!r} is damaged; restore its board from a backup"
            ) from None
        period_shard.last_state = stored, state
    period_shard.bucket_count, period_shard.rebuilding, period_shard.is_empty = (
        state.bucket_count,
        state.rebuilding,
        not state.player_count,
    )
    period_shard.admission_cutoff = state.admission_cutoff
    return state


def read_period_states(handle: BoardHandle, period: str) -> Op[list[PeriodState]]:
    """Return each shard's state. Once a drop is committed, shards that it has not reached count as empty."""
    states = yield from read_states(handle, get_period_shards(handle, period))
    committed_plans = {each.committed_drop_plan for each in states} - {None}
    return [ABSENT_STATE if each.drop_plan in committed_plans else each for each in states]


def read_next_close_sequence(handle: BoardHandle, period: str) -> Op[int]:
    """Return the sequence number for a period's next closing or reopening."""
    return 1 + max(
        each.close_sequence for each in (yield from read_states(handle, get_period_shards(handle, period)))
    )


def read_states_by_period(handle: BoardHandle, names: Sequence[str]) -> Op[dict[str, list[PeriodState]]]:
    """Return each shard's state for each of the periods `names`."""
    shards, states_by_key = len(handle.shards), dict[str, list[PeriodState]]()
    chunk_size = max(1, _STATES_PER_ROUND_TRIP // shards)
    for first in range(0, len(names), chunk_size):
        chunk = names[first : first + chunk_size]
        states = yield from read_states(
            handle, [period_shard for name in chunk for period_shard in get_period_shards(handle, name)]
        )
        states_by_key |= {name: states[i * shards : (i + 1) * shards] for i, name in enumerate(chunk)}
    return states_by_key


def execute_at_revision(
    handle: BoardHandle, shards: Sequence[Shard], build_calls: Callable[[], list[PackedCall]]
) -> Op[list[Any]]:
    """Run one call per shard until every reply starts with the handle's revision, and return them."""
    deadline = handle.session.start_deadline()
    while not deadline.has_expired():
        replies = yield from handle.executor.execute_all(build_calls())
        revision = handle.revision
        stale = [shard for shard, reply in zip(shards, replies, strict=True) if reply[0] != revision]
        if not stale:
            return replies
        yield from reconcile_definition(handle, stale)
    raise build_contention_error(handle)


def read_states(handle: BoardHandle, period_shards: Sequence[PeriodShard]) -> Op[list[PeriodState]]:
    if len(period_shards) == 1:
        revision, stored = yield from handle.executor.execute(_build_state_call(period_shards[0]))
        if revision == handle.revision:
            return [parse_state(period_shards[0], stored)]
    groups = chunk_by_shard(period_shards)
    calls = [
        build_command(x[0].shard.slot, "MGET", x[0].shard.revision_key, *(each.state_key for each in x))
        for x in groups
    ]
    replies = yield from execute_at_revision(handle, [group[0].shard for group in groups], lambda: calls)
    states_by_key = {
        period_shard: parse_state(period_shard, stored)
        for group, reply in zip(groups, replies, strict=True)
        for period_shard, stored in zip(group, reply[1:], strict=True)
    }
    return [states_by_key[period_shard] for period_shard in period_shards]


def chunk_by_shard(period_shards: Sequence[PeriodShard]) -> list[list[PeriodShard]]:
    """Split `period_shards` into groups of one shard that a command can process in a few milliseconds."""
    groups: dict[Shard, list[PeriodShard]] = {}
    for period_shard in period_shards:
        groups.setdefault(period_shard.shard, []).append(period_shard)
    size = _STATES_PER_COMMAND
    return [group[first : first + size] for group in groups.values() for first in range(0, len(group), size)]


def _build_state_call(period_shard: PeriodShard) -> PackedCall:
    return PackedCall(period_shard.shard.slot, period_shard.state_command)


def resolve_period(view: BoardView) -> Op[str]:
    """Return the period that reads use, reloading the definition if a season may have changed."""
    if view.handle.calendar.is_all_time_only and not view.selector:
        return "all"
    if not view.is_season_stale() and (periods := view.get_write_periods()):
        return periods[0]
    yield from reload_definition(view.handle)
    return view.get_read_period()


def get_period_shards(handle: BoardHandle, period: str) -> list[PeriodShard]:
    return [shard.get_period_shard(period) for shard in handle.shards]


def read_period_names(handle: BoardHandle) -> Op[set[str]]:
    """Like `list_stored_periods`, but unordered, and with any season written during its removal."""
    replies = yield from handle.executor.execute_all(
        [build_command(s.slot, "SMEMBERS", s.periods_key) for s in handle.shards]
    )
    # After the names, so that the calendar knows every season among them.
    yield from reload_definition(handle)
    return {name.decode() for names in replies for name in names} - {ASSIGNMENTS_PERIOD}


def list_stored_periods(handle: BoardHandle) -> Op[list[str]]:
    """Return the names of the periods that any shard holds, by kind and then from the oldest."""
    names = yield from read_period_names(handle)
    return sorted(filter(handle.calendar.has_period, names), key=handle.calendar.get_sort_key)


def list_view_periods(view: BoardView) -> Op[list[str]]:
    """Return the view's period, or all stored periods if it selects none."""
    return (
        [(yield from resolve_period(view))]
        if view.selector
        else (yield from list_stored_periods(view.handle))
    )


def count_stored_players(view: BoardView) -> Op[int]:
    """Return the player count for a loader. Unlike `count_players`, it accepts a partly restored period."""
    states = yield from read_period_states(view.handle, (yield from resolve_period(view)))
    return sum(state.player_count for state in states)


def list_period_infos(view: BoardView) -> Op[list[PeriodInfo]]:
    states_by_key = yield from read_states_by_period(
        view.handle, (yield from list_stored_periods(view.handle))
    )
    return [
        PeriodInfo(
            name,
            sum(x.player_count for x in states),
            any(x.is_closed_or_locked for x in states),
            *view.handle.calendar.get_span(name),
        )
        for name, states in states_by_key.items()
        if not any(each.is_dropping for each in states)
    ]
