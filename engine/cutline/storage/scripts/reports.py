"""Parses a write's report on its rows. See lua/write/row_report.lua."""

from typing import NamedTuple

from cutline.model.values import Score
from cutline.storage.codec.records import decode_sort_value
from cutline.storage.keys import PeriodShard
from cutline.storage.log_cache import LogCache
from cutline.storage.rank_counts import (
    PlayerLookup,
    RankCounts,
    ShardCounts,
    make_player_lookup,
    make_rank_counts,
)
from cutline.storage.scripts.reads import parse_rank_counts, parse_shard_counts
from cutline.storage.scripts.script import ScriptPayload

_ZERO_COUNTS = (0, 0, 0, 0, 0, 0)


class RowReport(NamedTuple):
    """One row's outcome. At report level "sort_value", its rank counts contain only the sort value."""

    #: The row's reported period, or "" if it has none.
    period: str
    lookup: PlayerLookup
    changed: bool
    replayed: bool
    #: If the row replaced a score: its sort value and, unless a repair was running, its current rank counts.
    old_sort_value: Score | None
    old_rank_counts: RankCounts | None


def parse_row_reports(
    report: ScriptPayload,
    old_values: ScriptPayload,
    period_shards: list[PeriodShard],
    log_caches: list[LogCache],
    encoded_ids: list[bytes],
    sort_values_only: bool,
) -> list[RowReport]:
    """Return one report per row. `sort_values_only` is set at report level "sort_value"."""
    if type(report[0]) is not list:
        (sort_value, *raw_counts), period_shard, old = report, period_shards[0], old_values[0]
        shard_counts, old_sort_value = (
            parse_shard_counts(period_shard, log_caches[0], *raw_counts),
            _parse_old_sort_value(old),
        )
        lookup = make_player_lookup(
            (
                encoded_ids[0],
                period_shard.shard.index,
                shard_counts[0],
                _parse_optional_counts(shard_counts, sort_value, sort_values_only),
            )
        )
        old_rank_counts = (
            None
            if old_sort_value is None
            else _parse_optional_counts(shard_counts, old_sort_value, sort_values_only)
        )
        return [
            tuple.__new__(
                RowReport,
                (period_shard.period, lookup, old is not True, False, old_sort_value, old_rank_counts),
            )
        ]
    (numbers, entries, parts, old_entries), reports = report, []
    shard_counts_list = [
        parse_shard_counts(period_shard, log_cache, *part)
        for period_shard, log_cache, part in zip(period_shards, log_caches, parts, strict=True)
    ]
    for encoded_id, number, entry, old, old_entry in zip(
        encoded_ids, numbers, entries, old_values, old_entries, strict=False
    ):
        period, lookup, old_rank_counts = "", make_player_lookup((encoded_id, 0, 0, None)), None
        if number:
            period_shard, shard_counts = period_shards[number - 1], shard_counts_list[number - 1]
            lookup = make_player_lookup(
                (
                    encoded_id,
                    period_shard.shard.index,
                    shard_counts.player_count,
                    _parse_optional_counts(shard_counts, entry, sort_values_only),
                )
            )
            period, old_rank_counts = (
                period_shard.period,
                _parse_optional_counts(shard_counts, old_entry, sort_values_only),
            )
        reports.append(
            RowReport(
                period,
                lookup,
                old is not True and old != b"",
                old == b"",
                _parse_old_sort_value(old),
                old_rank_counts,
            )
        )
    return reports


def _parse_old_sort_value(old_value: ScriptPayload) -> Score | None:
    if type(old_value) is bytes:
        return decode_sort_value(old_value) if old_value else None
    return None if type(old_value) is bool else old_value


def _parse_optional_counts(
    shard_counts: ShardCounts, entry: ScriptPayload, sort_values_only: bool
) -> RankCounts | None:
    if entry is False:
        return None
    return (
        make_rank_counts((entry, b"", -1, *_ZERO_COUNTS))
        if sort_values_only
        else parse_rank_counts(shard_counts, entry)
    )
