"""Standings of players and of scores, and player counts.

`cached` answers calls with `max_age` on a sharded board, and `with_segments` those with `segments=True`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from cutline.errors import InvalidInput
from cutline.model.results import Estimate, Lookups, Standing
from cutline.model.values import MAX_SCORE, Player, Score, check_score
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.read import cdf_cache
from cutline.ops.read.sources import get_rank_source
from cutline.ops.read.standing_builder import build_standing, sum_rank_counts
from cutline.ops.read.standings import cached, with_segments
from cutline.storage.codec.values import encode_ids, to_score, to_sort_value
from cutline.storage.rank_counts import PlayerLookup
from cutline.transport.effects import Op

PLAYERS_PER_ROUND_TRIP = 5000
type StandingsReader = Callable[[BoardView, list[bytes], float | None], Op[list[Standing | None]]]


def check_players(players: object) -> Iterable[Player]:
    if isinstance(players, str | bytes) or not isinstance(players, Iterable):
        raise InvalidInput(f"players must be a list of ids, not one {type(players).__name__}", "players")
    return players


def read_standings_by_id(
    view: BoardView, encoded_ids: list[bytes], max_age: float | None
) -> Op[list[Standing | None]]:
    """Return each player's standing. A board of one shard ignores `max_age`: a live read is as cheap."""
    if max_age is not None and view.handle.sharded:
        return cached.read_standings(view, encoded_ids, max_age, with_segments=False)
    return get_rank_source(view.handle).read_standings(view, encoded_ids)


def read_standings_with_segments(
    view: BoardView, encoded_ids: list[bytes], max_age: float | None
) -> Op[list[Standing | None]]:
    """Like `read_standings_by_id`, but also set each standing's `segments`."""
    if max_age is not None and view.handle.sharded:
        return cached.read_standings(view, encoded_ids, max_age, with_segments=True)
    return with_segments.read_standings(view, encoded_ids)


def read_standings(
    view: BoardView,
    players: Iterable[Player],
    max_age: float | None,
    read_chunk: StandingsReader = read_standings_by_id,
) -> Op[Lookups]:
    """Return the standings of any number of players, reading `PLAYERS_PER_ROUND_TRIP` at a time."""
    remaining, results, requested = iter(check_players(players)), Lookups(), list[Player]()
    while chunk := list(islice(remaining, PLAYERS_PER_ROUND_TRIP)):
        results += yield from read_chunk(view, encode_ids(chunk), max_age)
        requested += chunk
    results.players = requested
    return results


def complete_standings(
    handle: BoardHandle,
    period: str,
    lookups: Sequence[PlayerLookup],
    max_age: float | None,
    *,
    after_write: bool = False,
) -> Op[list[Standing | None]]:
    """Return the standing for each of `lookups`. With `max_age`, a cached CDF stands in for other shards."""
    source = get_rank_source(handle)
    if max_age is not None and handle.sharded and source.LOOKUPS_ARE_PER_SHARD:
        return cached.complete_standings(handle, period, lookups, max_age, after_write)
    return source.complete_standings(handle, period, lookups)


def read_standings_by_sort_value(
    view: BoardView, sort_values: list[Score], max_age: float | None
) -> Op[list[Standing]]:
    """Return the standing that a new player would have with each of `sort_values`."""
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    sort_values = [to_score(sort_value, 1) for sort_value in sort_values]
    if max_age is None:
        keys = [(sort_value, b"") for sort_value in sort_values]
        results = yield from get_rank_source(handle).read_rank_counts(handle, period, keys)
        return [
            build_standing(handle, period, None, total, sum_rank_counts(parts)) for total, parts in results
        ]
    cached_cdf = yield from cdf_cache.get_cached_cdf(handle, period, max_age)
    cdf, age_s = cached_cdf.cdf, cached_cdf.get_age_s()
    return [
        build_standing(handle, period, None, cdf.total, (x, b"", -1, *cdf.count_around(x)), age_s)
        for x in sort_values
    ]


def count_players(view: BoardView) -> Op[int]:
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    return (yield from get_rank_source(handle).count_players(handle, period))


def count_between(view: BoardView, low: Score, high: Score) -> Op[Estimate]:
    """Estimate the number of players whose scores are from `low` to `high`, inclusive."""
    bounds = [
        math.copysign(MAX_SCORE, bound) if bound in (math.inf, -math.inf) else check_score(bound, name)
        for name, bound in (("low", low), ("high", high))
    ]
    if bounds[0] > bounds[1]:
        raise InvalidInput(f"low is {low}, above high, which is {high}", "low")
    keys = sorted((to_sort_value(bound, view.handle.sign), b"") for bound in bounds)
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    results = yield from get_rank_source(handle).read_rank_counts(handle, period, keys)
    best, worst = (sum_rank_counts(each.rank_counts) for each in results)
    min_count = max(0, worst.not_worse_min - best.better_max)
    max_count = worst.not_worse_max - best.better_min
    estimate = round(worst.not_worse_estimate - best.better_estimate)
    return Estimate(min(max(estimate, min_count), max_count), min_count, max_count)
