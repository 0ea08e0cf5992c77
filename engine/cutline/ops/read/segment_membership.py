"""Checks whether a player belongs to a segment, without reading the segment's ranking."""

from cutline.model.values import Player
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardView
from cutline.ops.read import segment_reader, segments
from cutline.ops.segments import segment_values
from cutline.storage.codec.records import get_segment_codes
from cutline.storage.codec.segment_codes import decode_segments
from cutline.storage.codec.values import encode_id
from cutline.transport.effects import Op


def is_segment_member(view: BoardView, player: Player) -> Op[bool]:
    """Return whether `player` has the view's segment value, in its period or as their current value."""
    handle, encoded_id = view.handle, encode_id(player)
    # The segment assignments also cover a player who has no score in the period yet.
    for period in ((yield from period_states.resolve_period(view)), *handle.assignment_periods):
        reads = segment_reader.create_segment_reads(handle, period, [encoded_id])
        yield from segment_reader.run_segment_reads(handle, reads, [])
        record = segments.collect_records(reads)[encoded_id]
        segment = yield from segment_values.resolve_segment(handle)
        if record and segment in decode_segments(get_segment_codes(record)):
            return True
    return False
