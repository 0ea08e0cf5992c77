"""Live standings together with each player's standings in their segments, usually from one round trip."""

from collections.abc import Collection
from functools import partial

from msgspec.structs import force_setattr

from cutline.model.results import Standing
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView, SegmentHandle
from cutline.ops.read import segment_reader, segments
from cutline.ops.read.sources import get_rank_source
from cutline.ops.read.standing_builder import build_standing, sum_rank_counts
from cutline.ops.segments import segment_values
from cutline.storage.codec.records import build_member, decode_sort_value, get_segment_codes
from cutline.storage.codec.segment_codes import decode_label, decode_segments
from cutline.transport.effects import Op

_MAX_SEGMENT_HANDLES = 2000


def read_standings(view: BoardView, encoded_ids: list[bytes]) -> Op[list[Standing | None]]:
    return segment_values.read_with_stable_codes(view.handle, partial(_read_standings, view, encoded_ids))


def _read_standings(view: BoardView, encoded_ids: list[bytes]) -> Op[list[Standing | None]]:
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    segment_reads = segment_reader.create_segment_reads(handle, period, encoded_ids)
    source = get_rank_source(handle)
    standings = yield from source.read_standings_alongside(handle, period, encoded_ids, segment_reads)
    yield from segment_reader.run_segment_reads(handle, segment_reads, None)
    records = segments.collect_records(segment_reads)
    states = {code: segments.get_segment_state(segment_reads, code) for code in segment_reads[0].rankings}
    labels = yield from segment_values.resolve_segments(handle, states)
    segment_handles = _get_segment_handles(handle, labels.values())
    for encoded_id, standing in zip(encoded_ids, standings, strict=True):
        if not standing:
            continue
        by_dimension = {}
        if record := records[encoded_id]:
            key = decode_sort_value(record), build_member(handle.definition, encoded_id, record)
            for code in decode_segments(get_segment_codes(record)):
                rank_counts = sum_rank_counts(states[code].get_rank_counts(handle, key))
                by_dimension[handle.options.segments[code[0]]] = build_standing(
                    segment_handles[labels[code]], period, encoded_id, states[code].player_count, rank_counts
                )
        # The standing is not shared yet, so mutating it is safe, and much faster than a copy.
        force_setattr(standing, "segments", by_dimension)
    return standings


def _get_segment_handles(handle: BoardHandle, labels: Collection[bytes]) -> dict[bytes, BoardHandle]:
    """Return the board's cache of segment handles, with an entry for each of `labels`."""
    handles = handle.segment_handles
    if not all(map(handles.__contains__, labels)):
        # The cache is replaced and never mutated, because another thread may be using it.
        handles = handles.copy() if len(handles) < _MAX_SEGMENT_HANDLES else {}
        handles |= {x: SegmentHandle(handle, *decode_label(x)) for x in labels if x not in handles}
        handle.segment_handles = handles
    return handles
