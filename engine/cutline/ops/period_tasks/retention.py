"""Determines which periods `retain` keeps, and drops the others."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import compress

from cutline.errors import PeriodClosed
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.period_tasks import drops
from cutline.storage.keys import ASSIGNMENTS_PERIOD, PeriodShard
from cutline.storage.period_state import PeriodState
from cutline.transport.effects import Op, build_command, parse_time_us

#: Followed by a period kind, the field of a shard's metadata that names the newest period of that kind that
#: `retain` has dropped.
_EXPIRED_FIELD_PREFIX = "expired:"
#: The field of a shard's `writers` hash that is set while old periods may be due for dropping.
_CLEANUP_DUE_FIELD = "tidy"


def read_earliest_time_us(handle: BoardHandle) -> Op[int]:
    """Return the earliest time on the client and the servers. A period has ended only if it has on all."""
    slots = {handle.executor.nodes.get_node(shard.slot): shard.slot for shard in handle.shards}.values()
    times = yield from handle.executor.execute_all([build_command(slot, "TIME") for slot in slots])
    return min(handle.get_time_us(), *map(parse_time_us, times))


class EndedPeriods:
    """The stored periods of a board that have ended."""

    def __init__(
        self,
        handle: BoardHandle,
        now_us: int,
        states: dict[str, list[PeriodState]],
        newest_dropped: dict[str, str],
    ) -> None:
        self._handle, self._now_us, self._newest_dropped = handle, now_us, newest_dropped
        self._names = set(states)
        self._stored = {name for name in states if _is_stored(states[name])}
        self._empty = {name for name in states if not any(each.player_count for each in states[name])}
        self._closed = {name for name in states if any(each.is_closed_or_locked for each in states[name])}

    def list_expired(self, filled: Collection[str] = ()) -> list[str]:
        """Return the periods that `retain` drops, newest first, if those in `filled` have scores."""
        retain, empty = self._handle.options.retain, self._empty - set(filled)
        return self._handle.calendar.select_expired(self._names.union(filled), self._now_us, retain, empty)

    def is_behind_retention(self, period: str) -> bool:
        """Return whether `retain` has dropped `period` or a later period of its kind."""
        calendar = self._handle.calendar
        newest = self._newest_dropped.get(calendar.get_kind(period))
        return newest is not None and calendar.get_sort_key(period) <= calendar.get_sort_key(newest)

    def select_too_old(self, periods: Sequence[str]) -> list[str]:
        """Return the `periods` that `retain` has dropped, or would drop if written in this order."""
        dropped = [name for name in periods if name not in self._stored and self.is_behind_retention(name)]
        writable = [name for name in periods if name not in self._closed and name not in dropped]
        return dropped + [
            name for index, name in enumerate(writable, 1) if name in self.list_expired(writable[:index])
        ]


def read_ended_periods(handle: BoardHandle) -> Op[EndedPeriods]:
    names = yield from period_states.list_stored_periods(handle)
    calendar, now = handle.calendar, (yield from read_earliest_time_us(handle))
    states = yield from period_states.read_states_by_period(
        handle, [x for x in names if calendar.has_ended(x, now)]
    )
    return EndedPeriods(handle, now, states, (yield from read_newest_dropped(handle)))


def read_newest_dropped(handle: BoardHandle) -> Op[dict[str, str]]:
    """Return, by period kind, the newest period that `retain` has dropped."""
    calendar = handle.calendar
    metadata_fields = [_EXPIRED_FIELD_PREFIX + kind for kind in calendar.kinds]
    replies = yield from handle.executor.execute_all(
        [build_command(s.slot, "HMGET", s.metadata_key, *metadata_fields) for s in handle.shards]
    )
    dropped = sorted(
        {name.decode() for reply in replies for name in reply if name}, key=calendar.get_sort_key
    )
    return {calendar.get_kind(name): name for name in dropped}


def replicate_expiry(handle: BoardHandle, dropped: Mapping[str, str]) -> Op[None]:
    """Drop the periods that `retain` has dropped in another region, whose empty periods may differ."""
    calendar, local_dropped = handle.calendar, (yield from read_newest_dropped(handle))
    for kind, name in dropped.items():
        if kind not in local_dropped or calendar.get_sort_key(local_dropped[kind]) < calendar.get_sort_key(
            name
        ):
            yield from drops.record_expired_period(handle, name, _EXPIRED_FIELD_PREFIX + kind)
    for name in (yield from period_states.list_stored_periods(handle)):
        newest = dropped.get(calendar.get_kind(name))
        if newest and calendar.get_sort_key(name) <= calendar.get_sort_key(newest):
            yield from drops.drop_period(handle, name, expired=True)


def drop_expired_periods(handle: BoardHandle, max_steps: float = math.inf) -> Op[int]:
    """Drop the periods that `retain` does not keep, and return the number of steps."""
    if handle.options.retain is None:
        return 0
    steps, ended = 0, (yield from read_ended_periods(handle))
    for name in reversed(ended.list_expired()):
        if not ended.is_behind_retention(name):
            yield from drops.record_expired_period(
                handle, name, _EXPIRED_FIELD_PREFIX + handle.calendar.get_kind(name)
            )
        steps += yield from drops.drop_period(handle, name, max_steps - steps, expired=True)
        if steps >= max_steps:
            return steps
    flags = yield from handle.executor.execute_all(
        [build_command(s.slot, "HEXISTS", s.writers_key, _CLEANUP_DUE_FIELD) for s in handle.shards]
    )
    flagged = compress(handle.shards, flags)
    yield from handle.executor.execute_all(
        [build_command(s.slot, "HDEL", s.writers_key, _CLEANUP_DUE_FIELD, writes=True) for s in flagged]
    )
    return steps


def drop_removed_seasons(handle: BoardHandle) -> Op[int]:
    """Drop the seasons that were written while `configure` removed them. Return the number of steps."""
    names = (yield from period_states.read_period_names(handle)) if handle.definition.amended else ()
    steps = 0
    for name in names:
        if not handle.calendar.has_period(name):
            steps += yield from drops.drop_period(handle, name)
    return steps


def read_retained_states(handle: BoardHandle, period: str) -> Op[list[PeriodState]]:
    """Return each shard's state of `period`, or raise `PeriodClosed` if `retain` has dropped it."""
    states = yield from period_states.read_period_states(handle, period)
    may_be_dropped = not _is_stored(states) and handle.calendar.has_ended(period, handle.get_time_us())
    if may_be_dropped and (yield from read_ended_periods(handle)).select_too_old([period]):
        raise PeriodClosed(f"period {period!r} of board {handle.name!r} is older than retain keeps")
    return states


def check_retained(handle: BoardHandle, period_shards: Sequence[PeriodShard]) -> Op[None]:
    """After a read, raise `PeriodClosed` if the period was empty because `retain` has dropped it."""
    period = period_shards[0].period
    if (
        period != ASSIGNMENTS_PERIOD
        and all(period_shard.is_empty for period_shard in period_shards)
        and handle.calendar.has_ended(period, handle.get_time_us())
    ):
        yield from read_retained_states(handle, period)


def _is_stored(states: Sequence[PeriodState]) -> bool:
    return any(each.incarnation is not None for each in states)
