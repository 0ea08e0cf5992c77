"""Recounts the segments of one period on one shard from its records."""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict

from cutline.errors import InvalidInput
from cutline.ops.core.handle import BoardHandle
from cutline.ops.maintenance.band_audit import BandVerifier
from cutline.ops.period_tasks import locks
from cutline.ops.read import segment_reader
from cutline.ops.read.record_scan import RecordScanner
from cutline.ops.segments import segment_values
from cutline.ops.segments.ranking import EMPTY_RANKING, SegmentRanking
from cutline.ops.segments.segment_read import SegmentRead
from cutline.storage import log_cache
from cutline.storage.codec.segment_codes import decode_label, decode_segments
from cutline.storage.keys import PeriodShard
from cutline.storage.period_state import PeriodState
from cutline.transport.effects import Op


def _read_stored_segments(
    handle: BoardHandle, period_shard: PeriodShard
) -> Op[tuple[dict[bytes, int], dict[bytes, SegmentRanking]]]:
    """Return each segment's player count in the index, and its ranking, bypassing the client's cache."""
    indexed_counts: dict[bytes, int] = {}
    period_shard.shard.cache.invalidate(period_shard.segment_log_key)
    for dimension in range(len(handle.options.segments)):
        segment_read = SegmentRead(handle.definition, period_shard, [], [])
        segment_read.dimension = dimension
        yield from segment_reader.run_segment_reads(handle, [segment_read], [])
        indexed_counts |= segment_read.segment_sizes
    period_shard.shard.cache.invalidate(
        *((period_shard.segment_log_key, segment) for segment in indexed_counts)
    )
    segments, rankings = list(indexed_counts), dict[bytes, SegmentRanking]()
    for first in range(0, len(segments), segment_reader.SEGMENTS_PER_ROUND_TRIP):
        segment_read = SegmentRead(handle.definition, period_shard, [], [])
        yield from segment_reader.run_segment_reads(
            handle, [segment_read], segments[first : first + segment_reader.SEGMENTS_PER_ROUND_TRIP]
        )
        rankings |= segment_read.rankings
    return indexed_counts, rankings


def audit_segments(handle: BoardHandle, period_shard: PeriodShard, state: PeriodState) -> Op[list[str]]:
    """Return the problems found. They are valid only if the period has not changed during the call."""
    if not handle.options.segments or state.lock_owner.startswith(locks.RESTORE_OWNER_PREFIX):
        return []
    indexed_counts, rankings = yield from _read_stored_segments(handle, period_shard)
    in_tier, missed = Counter[bytes](), Counter[bytes]()
    outside: defaultdict[bytes, array[float]] = defaultdict(lambda: array("d"))
    scanner = RecordScanner(handle, [period_shard], [state])
    while batch := (yield from scanner.read_next_pages()):
        keys = zip(batch.columns.sort_values.tolist(), batch.build_members(), strict=True)
        for key, codes in zip(keys, batch.columns.codes.astype(">u2"), strict=True):
            for segment in decode_segments(codes.tobytes()):
                tier, admission_cutoff, exact_cutoff, _, _ = rankings.get(segment, EMPTY_RANKING)
                if (
                    key <= admission_cutoff
                    and (index := bisect_left(tier, key)) < len(tier)
                    and tier[index] == key
                ):
                    in_tier[segment] += 1
                else:
                    outside[segment].append(key[0])
                    missed[segment] += key <= exact_cutoff
    problems, segments = [], sorted({*rankings, *outside})
    for segment in segments:
        ranking, sort_values = rankings.get(segment, EMPTY_RANKING), outside.get(segment, ())
        players = in_tier[segment] + len(sort_values)
        totals = {
            "the count of players": (indexed_counts.get(segment, 0), players),
            "the exact tier": (len(ranking.tier), in_tier[segment] + missed[segment]),
            "the bands": (ranking.counts.total, len(sort_values) - missed[segment]),
        }
        segment_problems = [
            f"{subject} has {actual}, and the records say {expected}"
            for subject, (actual, expected) in totals.items()
            if actual != expected
        ]
        if missed[segment]:
            segment_problems.append(f"the exact tier lacks {missed[segment]} of the best players")
        if sort_values and not segment_problems:
            try:
                verifier = BandVerifier(ranking.counts)
            except InvalidInput as error:
                raise log_cache.build_corruption_error(period_shard) from error
            verifier.add_sort_values(sort_values)
            segment_problems += ["some bands count more players than have a score inside them"] * bool(
                verifier.count_overfull_bands()
            )
        if segment_problems:
            # A segment without players may have been freed, and then has no label.
            label = (yield from segment_values.look_up(handle, [segment])).get(segment)
            name = "{}={}".format(*decode_label(label)) if label else segment.hex()
            problems += [f"in segment {name}, {problem}" for problem in segment_problems]
    return problems
