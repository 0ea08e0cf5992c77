"""SQL that converts local times to instants with the rules of `model/zones.py`, in place of DuckDB's own."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, tzinfo
from functools import partial

from cutline.formats.workspace import Workspace, quote_literal
from cutline.model.zones import load_zone

_DAY_S, _SECOND_US = 86_400, 1_000_000
_EPOCH = datetime(1970, 1, 1)
#: Days since 1970, in the years 1799 and 2200. A board refuses times outside them, whatever their offset.
_MIN_DAY, _MAX_DAY = -62_100, 84_010

#: A local time in seconds since 1970, and the UTC offset in seconds that applies from then on.
type _Transition = tuple[int, int]


def convert_local_times(workspace: Workspace) -> None:
    """Make `parsed.time_us` an instant where `parsed.time_zone` names a zone, and drop that column."""
    day = f"least(greatest(floor(time_us / {_DAY_S * _SECOND_US})::BIGINT, {_MIN_DAY}), {_MAX_DAY})"
    zones = workspace.sql.execute(
        f"SELECT time_zone, list(day ORDER BY day) FROM (SELECT DISTINCT time_zone, {day} AS day FROM parsed "
        "WHERE time_zone IS NOT NULL AND time_us IS NOT NULL) GROUP BY time_zone"
    ).fetchall()
    cases = " ".join(
        f"WHEN time_zone = {quote_literal(name)} THEN "
        f"{_build_offset_sql(_find_transitions(load_zone(name), days))}"
        for name, days in zones
    )
    offset_us = f"CASE {cases} ELSE 0 END" if cases else "0"
    workspace.rewrite_table("parsed", f"* EXCLUDE (time_zone) REPLACE (time_us - {offset_us} AS time_us)")


def _get_offset_s(zone: tzinfo, local_s: int) -> int:
    """Return the smaller UTC offset, which selects a repeated time's second occurrence.

    A skipped time is moved forward.
    """
    local = _EPOCH + timedelta(seconds=local_s)
    offsets = (zone.utcoffset(local.replace(fold=fold)) or timedelta() for fold in (0, 1))
    return int(min(offsets).total_seconds())


def _find_transitions(zone: tzinfo, days: Iterable[int]) -> list[_Transition]:
    """Return the offsets that cover `days`, which ascend. No zone changes its offset twice in one day."""
    get_offset_s, transitions = partial(_get_offset_s, zone), list[_Transition]()
    for day in days:
        seconds = range(day * _DAY_S, (day + 1) * _DAY_S)
        first, last = get_offset_s(seconds[0]), get_offset_s(seconds[-1])
        if not transitions or transitions[-1][1] != first:
            transitions.append((seconds[0], first))
        if last != first:
            index = bisect_left(seconds, True, key=lambda local_s: get_offset_s(local_s) == last)
            transitions.append((seconds[index], last))
    return transitions


def _build_offset_sql(transitions: Sequence[_Transition]) -> str:
    """Return SQL for the offset of `time_us` in microseconds: a binary search in nested CASE expressions."""
    if len(transitions) == 1:
        return f"({transitions[0][1] * _SECOND_US})::BIGINT"
    middle = len(transitions) // 2
    before, after = _build_offset_sql(transitions[:middle]), _build_offset_sql(transitions[middle:])
    return f"CASE WHEN time_us < {transitions[middle][0] * _SECOND_US} THEN {before} ELSE {after} END"
