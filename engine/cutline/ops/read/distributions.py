"""Reads each shard's score distribution atomically, and merges the shards into a `Snapshot`."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import TYPE_CHECKING

from cutline.model.options import Options
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.migration import migrate_period_shards
from cutline.ops.period_tasks import promoter
from cutline.storage.keys import PeriodShard
from cutline.storage.log_cache import (
    EMPTY_LOG_CACHE,
    LOG_CHECKSUM_BYTES,
    LogCache,
    extend_log_cache,
    get_log_cache,
    reload_log_cache,
)
from cutline.storage.period_state import PeriodState
from cutline.transport.effects import CommandArgument, Op, PackedCall, build_transaction
from cutline_sketches.counts import BandCounts
from cutline_sketches.rules import ScoreRules

if TYPE_CHECKING:
    from cutline_sketches import Snapshot

#: Reading a larger tier would block the server too long, so it is sampled at evenly spaced ranks.
_MAX_FULL_TIER_READ = 15_000
_TIER_SAMPLE_COUNT = 2000


@dataclass(slots=True)
class ShardDistribution:
    state: PeriodState
    counts: BandCounts
    log_bytes: int
    #: Bytes if they come straight from a Redis reply.
    tier_sort_values: Sequence[bytes | float]
    tier_stride: int


def _get_stride(tier_size: int) -> int:
    return 1 if tier_size <= _MAX_FULL_TIER_READ else tier_size // _TIER_SAMPLE_COUNT


def _build_distribution_call(period_shard: PeriodShard, stride: int, log_cache: LogCache) -> PackedCall:
    # The samples extend a quarter beyond the last known size, in case the tier is growing.
    spans = (
        [(0, _MAX_FULL_TIER_READ - 1)]
        if stride == 1
        else [(i * stride,) * 2 for i in range(_TIER_SAMPLE_COUNT * 5 // 4)]
    )
    commands: list[tuple[CommandArgument, ...]] = [
        ("GET", period_shard.shard.revision_key),
        ("GET", period_shard.state_key),
        ("GETRANGE", period_shard.log_key, log_cache.log_bytes - LOG_CHECKSUM_BYTES, -1)
        if log_cache.log_bytes
        else ("MGET", period_shard.summary_key, period_shard.log_key),
        *[
            ("ZRANGE", period_shard.tier_key, *span, "WITHSCORES")
            for span in spans + [(-1, -1)] * (stride > 1)
        ],
    ]
    return build_transaction(period_shard.shard.slot, commands)


def read_distributions(
    handle: BoardHandle, period_shards: Sequence[PeriodShard], *, bypass_cache: bool = False
) -> Op[list[ShardDistribution]]:
    """Return each shard's distribution. Unless `bypass_cache`, a cached summary is not fetched again."""
    log_caches = {
        period_shard: EMPTY_LOG_CACHE if bypass_cache else get_log_cache(period_shard)
        for period_shard in period_shards
    }
    strides = dict.fromkeys(period_shards, 1)
    distributions: dict[PeriodShard, ShardDistribution] = {}
    while strides:
        replies = yield from period_states.execute_at_revision(
            handle,
            [period_shard.shard for period_shard in strides],
            lambda: [
                _build_distribution_call(period_shard, stride, log_caches[period_shard])
                for period_shard, stride in strides.items()
            ],
        )
        for (period_shard, stride), (_, stored_state, log, *ranges) in zip(
            list(strides.items()), replies, strict=True
        ):
            state = period_states.parse_state(period_shard, stored_state)
            if state.needs_migration:
                yield from migrate_period_shards(handle, [period_shard])
            elif state.repairing or state.committed_drop_plan:
                yield from promoter.refresh_due_tasks(handle, [period_shard])
                yield from promoter.finish_blocking_tasks(
                    handle, [period_shard], handle.session.start_deadline()
                )
                if state.committed_drop_plan:
                    # Shards that the drop had not yet reached returned their players, so read all again.
                    strides.update(dict.fromkeys(period_shards, 1))
                    break
            elif state.tier_size > (
                _MAX_FULL_TIER_READ if stride == 1 else stride * _TIER_SAMPLE_COUNT * 5 // 4
            ):
                strides[period_shard] = _get_stride(state.tier_size)
            elif (
                log_caches[period_shard].log_bytes
                and log[:LOG_CHECKSUM_BYTES] != log_caches[period_shard].log_checksum
            ):
                log_caches[period_shard] = EMPTY_LOG_CACHE
            else:
                if log_caches[period_shard].log_bytes:
                    log_cache = extend_log_cache(
                        period_shard, log_caches[period_shard], log[LOG_CHECKSUM_BYTES:]
                    )
                else:
                    log_cache = reload_log_cache(period_shard, *(part or b"" for part in log))
                sort_values = [sort_value for entries in ranges for sort_value in entries[1::2]]
                distributions[period_shard] = ShardDistribution(
                    state, log_cache.counts, log_cache.log_bytes, sort_values, stride
                )
                del strides[period_shard]
    return [distributions[period_shard] for period_shard in period_shards]


def compute_fingerprint(states: Sequence[PeriodState]) -> bytes:
    """Return a digest that changes whenever a period's scores do, also across a failover or a drop."""
    versions = [
        (
            x.incarnation,
            x.change_count,
            x.player_count,
            x.log_checksum,
            x.top_version,
            x.touched_us,
            x.lock_owner,
        )
        for x in states
    ]
    return blake2b(repr(versions).encode(), digest_size=16).digest()


def build_score_rules(options: Options, gap: tuple[float, float] | None = None) -> ScoreRules:
    limits = options.min_score, options.max_score
    worst_score, best_score = limits if options.order == "high" else limits[::-1]
    decimals = options.decimals if options.keep == "sum" else None
    return ScoreRules(decimals, best_score, gap, options.durations, worst_score)


def build_snapshot(
    distributions: Sequence[ShardDistribution], options: Options, label: str = ""
) -> "Snapshot":
    from cutline_sketches import ShardReading, Snapshot

    shards = [
        ShardReading(
            distribution.counts,
            list(map(float, distribution.tier_sort_values)),
            tier_size=distribution.state.tier_size,
            tier_stride=distribution.tier_stride,
            whole=not distribution.state.fraction_count,
            exact_cutoff=distribution.state.exact_cutoff,
        )
        for distribution in distributions
    ]
    tier_ends = [(x.tier_sort_values[-1], x.exact_cutoff) for x in shards if x.counts.total and x.tier_size]
    rules = build_score_rules(
        options,
        (min(last for last, _ in tier_ends), min(cutoff for _, cutoff in tier_ends)) if tier_ends else None,
    )
    return Snapshot.from_shards(shards, order=options.order, badges=options.badges, label=label, rules=rules)
