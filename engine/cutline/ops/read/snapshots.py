"""Snapshots of a period's distribution, and breakdowns of it by segment."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView, SegmentHandle
from cutline.ops.period_tasks import retention
from cutline.ops.read import segment_reader, segments
from cutline.ops.read.distributions import build_snapshot, compute_fingerprint
from cutline.ops.read.sources import get_rank_source
from cutline.ops.segments import segment_values
from cutline.transport.effects import Op, RunInThread

if TYPE_CHECKING:
    from cutline_sketches import Breakdown, Snapshot


class _CachedSnapshot(NamedTuple):
    snapshot: "Snapshot"
    fingerprint: bytes
    valid_at: float


def _format_label(handle: BoardHandle, period: str) -> str:
    return (handle.name if period == "all" else f"{handle.name} {period}") + handle.segment_suffix


def read_snapshot(view: BoardView, *, max_age: float | None = None) -> "Op[Snapshot]":
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    valid_at, key = time.monotonic(), ("snapshot", period, handle.segment)
    cached: _CachedSnapshot | None = handle.cache.get(key)
    if cached and max_age is not None:
        if valid_at - cached.valid_at <= max_age:
            return cached.snapshot
        is_unchanged = (
            compute_fingerprint((yield from retention.read_retained_states(handle, period)))
            == cached.fingerprint
        )
        if is_unchanged and key in handle.cache:
            handle.store_cached(key, cached._replace(valid_at=valid_at))
            return cached.snapshot
    distributions = yield from get_rank_source(handle).read_distributions(handle, period)
    result: Snapshot = yield RunInThread(
        partial(build_snapshot, distributions, handle.options, _format_label(handle, period))
    )
    if max_age is not None:
        handle.store_cached(
            key,
            _CachedSnapshot(
                result, compute_fingerprint([distribution.state for distribution in distributions]), valid_at
            ),
        )
    return result


def read_breakdown(view: BoardView, dimension: str, quantiles: Sequence[float] | None) -> "Op[Breakdown]":
    from cutline_sketches import Breakdown

    handle, period = view.handle, (yield from period_states.resolve_period(view))
    snapshots = yield from segment_values.read_with_stable_codes(
        handle, partial(_read_segment_snapshots, handle, period, dimension)
    )
    result: Breakdown = yield RunInThread(
        partial(Breakdown, _format_label(handle, period), dimension, snapshots, quantiles)
    )
    return result


def _read_segment_snapshots(handle: BoardHandle, period: str, dimension: str) -> "Op[dict[str, Snapshot]]":
    sizes, snapshots = (yield from segments.read_segment_sizes(handle, period, dimension)), {}
    for batch in batched(sizes, segment_reader.SEGMENTS_PER_ROUND_TRIP, strict=False):
        segment_reads = segment_reader.create_segment_reads(handle, period, [])
        yield from segment_reader.run_segment_reads(handle, segment_reads, batch)
        for segment in batch:
            (value, _), segment_state = sizes[segment], segments.get_segment_state(segment_reads, segment)
            label = _format_label(SegmentHandle(handle, dimension, value), period)
            snapshots[value] = yield RunInThread(
                partial(build_snapshot, segment_state.get_distributions(), handle.options, label)
            )
    return snapshots
