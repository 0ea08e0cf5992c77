"""Finds the score that earns a player their next badge.

A badge covers a number of ranks, and the player must beat whoever may hold the last of them. A snapshot can
always find that score but is slow to build, so the cached counts or the exact tier are tried first.
"""

import math
from collections.abc import Iterable, Mapping

from cutline.model.results import NextBadge
from cutline.model.values import MAX_SCORE, Player
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.read import snapshots
from cutline.ops.read.distributions import build_score_rules
from cutline.ops.read.sources import get_rank_source
from cutline.storage.codec.values import encode_id, to_score
from cutline.storage.keys import PeriodShard
from cutline.storage.optimistic_read import ReadResult
from cutline.storage.period_state import is_state_readable
from cutline.transport.effects import Op, build_transaction
from cutline_sketches.badges import format_badge_label, get_last_rank_within
from cutline_sketches.rules import ScoreRules

#: How many sort values are sampled to infer the scores' decimals, and how many of them must be distinct.
_SAMPLE_SIZE, _MIN_DISTINCT_VALUES = 32, 8


def read_next_badge(view: BoardView, player: Player) -> Op[NextBadge | None]:
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    source, read_results = get_rank_source(handle), dict[PeriodShard, ReadResult]()
    lookups = yield from source.look_up_players(handle, period, [encode_id(player)], False, read_results)
    (standing,) = yield from source.complete_standings(handle, period, lookups, read_results)
    if standing is None or (threshold := handle.ladder.get_next_threshold(standing.top_percent_high)) is None:
        return None
    if not get_last_rank_within(threshold, standing.total):
        return None
    rules, sort_value = build_score_rules(handle.options), None
    if len(read_results) == len(handle.shards):
        sort_value = _find_target_in_counts(
            handle, read_results, threshold, standing.score * handle.sign, rules
        )
    if sort_value is None and not (handle.sharded or handle.segment):
        sort_value = yield from _find_target_in_tier(handle, period, threshold, standing.total, rules)
    if sort_value is None:
        snapshot = yield from snapshots.read_snapshot(BoardView(handle, period), max_age=0)
        score = snapshot.badge_scores().get(format_badge_label(threshold))
        sort_value = -math.inf if score is None else score * handle.sign
    if sort_value < (-MAX_SCORE if rules.best_score is None else rules.best_score * handle.sign):
        return None
    return NextBadge(format_badge_label(threshold), to_score(sort_value, handle.sign))


def _get_better_sort_value(
    rules: ScoreRules, sort_value: float, all_integers: bool, sample: Iterable[float]
) -> float | None:
    """Return the worst value that beats `sort_value` with the decimals of `sample`, if it shows them."""
    if all_integers:
        return rules.get_next_better(sort_value, all_integers)
    distinct = set(sample)
    return (
        rules.infer_decimals(distinct).get_next_better(sort_value, all_integers)
        if len(distinct) >= _MIN_DISTINCT_VALUES
        else None
    )


def _find_target_in_counts(
    handle: BoardHandle,
    read_results: Mapping[PeriodShard, ReadResult],
    threshold: float,
    own_sort_value: float,
    rules: ScoreRules,
) -> float | None:
    """Return the sort value that earns the badge, or None unless it lies outside every shard's tier."""
    all_counts = [read_result.shard_counts for read_result in read_results.values()]
    all_integers = all(period_shard.all_integers for period_shard in read_results)
    rank_limit = get_last_rank_within(
        threshold, sum(shard_counts.player_count for shard_counts in all_counts)
    )

    def fills_badge(sort_value: float) -> bool:
        return (
            sum(
                [
                    shard_counts.counts.count_around(sort_value, shard_counts.tier_size)[-1]
                    for shard_counts in all_counts
                ]
            )
            >= rank_limit
        )

    admission_cutoff = max(read_result.admission_cutoff for read_result in read_results.values())
    low = admission_cutoff // 1 + 1 if all_integers else math.nextafter(admission_cutoff, math.inf)
    high = own_sort_value
    if high <= low or fills_badge(low) or not fills_badge(high):
        return None
    # The boundary moves little between calls, so the binary search starts near the previous result.
    key = "next badge", next(iter(read_results)), threshold
    previous = handle.cache.get(key, low)
    guesses = [
        previous + (previous - low) / 256,
        previous - (previous - low) / 256,
        rules.get_next_better(previous, all_integers),
        previous,
    ]
    while True:
        guess = guesses.pop() if guesses else None
        sort_value = low / 2 + high / 2 if guess is None else guess
        sort_value = sort_value // 1 if all_integers else sort_value
        if low < sort_value < high:
            low, high = (low, sort_value) if fills_badge(sort_value) else (sort_value, high)
        elif guess is None:
            break
    handle.store_cached(key, high)
    columns = (
        column
        for shard_counts in all_counts
        for column in (shard_counts.counts.summary.high, shard_counts.counts.added)
    )
    sample = (sort_value for column in columns for sort_value in column[:: len(column) // _SAMPLE_SIZE + 1])
    target = _get_better_sort_value(rules, high, all_integers, sample)
    return target if target is not None and target > admission_cutoff else None


def _find_target_in_tier(
    handle: BoardHandle, period: str, threshold: float, total: int, rules: ScoreRules
) -> Op[float | None]:
    """Return the sort value that earns the badge, if its last rank is in a one-shard board's tier."""
    period_shard = handle.shards[0].get_period_shard(period)
    rank_limit = get_last_rank_within(threshold, total)
    first_index = rank_limit - 1 if period_shard.all_integers else max(0, rank_limit - _SAMPLE_SIZE // 2)
    last_index = rank_limit - 1 if period_shard.all_integers else first_index + _SAMPLE_SIZE - 1
    commands = [
        (b"MGET", period_shard.shard.revision_key, period_shard.state_key),
        (b"ZRANGE", period_shard.tier_key, first_index, last_index, b"WITHSCORES"),
    ]
    (revision, stored_state), rows = yield from handle.executor.execute(
        build_transaction(period_shard.shard.slot, commands)
    )
    sort_values = list(map(float, rows[1::2]))
    if (
        revision != handle.revision
        or not is_state_readable(stored_state)
        or len(sort_values) < rank_limit - first_index
    ):
        return None
    state = period_states.parse_state(period_shard, stored_state)
    sort_value = sort_values[rank_limit - 1 - first_index]
    if get_last_rank_within(threshold, state.player_count) != rank_limit or sort_value > state.exact_cutoff:
        return None
    return _get_better_sort_value(rules, sort_value, not state.fraction_count, sort_values)
