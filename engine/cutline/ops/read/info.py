"""Describes a board's health and periods, for dashboards and metrics."""

import math

from cutline.model.health import BoardInfo, ShardInfo
from cutline.model.results import PeriodInfo
from cutline.ops.core import period_states, replication_status
from cutline.ops.core.handle import BoardView
from cutline.ops.period_tasks import promoter
from cutline.ops.read.sources import get_rank_source
from cutline.storage.codec.values import to_score
from cutline.transport.effects import Op, build_command

#: The name under which `ShardInfo.due` reports a compaction.
_COMPACTION_TASK = "fold"


def read_board_info(view: BoardView) -> Op[BoardInfo]:
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    period_shards = period_states.get_period_shards(handle, period)
    yield from promoter.refresh_due_tasks(handle, period_shards)
    source = get_rank_source(handle)
    states = yield from source.read_states(handle, period)
    refill_threshold = source.get_refill_threshold(handle)
    backlogs = [0] * len(period_shards)
    if handle.options.journal:
        backlogs = yield from handle.executor.execute_all(
            [build_command(s.slot, "XLEN", s.journal_key) for s in handle.shards]
        )
    shards = []
    for period_shard, state, backlog in zip(period_shards, states, backlogs, strict=True):
        outside_count = state.player_count - state.tier_size
        shards.append(
            ShardInfo(
                players=state.player_count,
                tier=state.tier_size,
                reserve=int(max(0, state.tier_size - refill_threshold)) if outside_count else None,
                buckets=state.bucket_count,
                band_nodes=state.band_count,
                bounds_width=min(outside_count, state.max_bounds_width),
                due=period_shard.due_task.decode()
                if period_shard.due_task
                else _COMPACTION_TASK
                if period_shard.generation_to_compact
                else None,
                journal_backlog=backlog,
            )
        )
    players, cutoff = sum(shard.players for shard in shards), min(state.exact_cutoff for state in states)
    return BoardInfo(
        name=handle.name,
        period=period,
        players=players,
        closed=any(state.is_closed_or_locked for state in states),
        sketches=handle.options.sketches,
        bounds_width_percent=100 * sum(shard.bounds_width for shard in shards) / max(1, players),
        cut_score=to_score(cutoff, handle.sign) if math.isfinite(cutoff) else None,
        shards=shards,
        region=handle.definition.region if handle.options.regions else None,
        regions=(yield from replication_status.describe_regions(handle)),
        **handle.calendar.get_span(period)._asdict(),
    )


def list_periods(view: BoardView) -> Op[list[PeriodInfo]]:
    return get_rank_source(view.handle).list_periods(view)
