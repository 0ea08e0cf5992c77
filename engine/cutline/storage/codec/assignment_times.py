"""The times at which a record's segment values were assigned. See lua/segments/assignment_times.lua."""

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Literal

from cutline.storage.codec.records import get_segment_codes, locate_tiebreak
from cutline.storage.codec.segment_codes import decode_segments
from cutline.storage.definition import BoardDefinition

#: By dimension name, in microseconds. A dimension that was never assigned is absent.
type AssignmentTimes = Mapping[str, int]

NEVER = -math.inf
TIME_BYTES = 8


def decode_times(
    definition: BoardDefinition,
    codes: bytes,
    packed: bytes,
    timestamp_us: int | Literal[False],
    is_assignments_period: bool,
) -> AssignmentTimes:
    """Decode the `packed` times of a record with these `codes` and this `timestamp_us`."""
    if is_assignments_period and not packed:
        # Version 0.2.0 stored this record. In a copy, the player's records in the periods will date it.
        return {}
    names, times = definition.options.segments, struct.unpack(f"<{len(packed) // TIME_BYTES}d", packed)
    if len(times) > 1:
        return {name: int(time) for name, time in zip(names, times, strict=False) if time > NEVER}
    default_us = (
        timestamp_us
        if definition.options.has_timestamps and timestamp_us is not False
        else definition.created_us
    )
    time_us = times[0] if times else default_us
    return {names[segment[0]]: int(time_us) for segment in decode_segments(codes) if time_us > NEVER}


def list_times(dimensions: Sequence[str], times: AssignmentTimes) -> list[float]:
    """Return `times` in the format of the write script's column `assignment_times`."""
    return [times.get(name, NEVER) for name in dimensions]


def reorder_times(definition: BoardDefinition, record: bytes, dimensions: Sequence[str]) -> bytes:
    """Return `record`, which follows `definition`, with its assignment times in the order of `dimensions`."""
    end = len(record) - len(get_segment_codes(record))
    count = (end - locate_tiebreak(definition, record)[1]) // TIME_BYTES
    if count < 2:
        return record
    start = end - TIME_BYTES * count
    times = dict(
        zip(definition.options.segments, struct.unpack_from(f"<{count}d", record, start), strict=False)
    )
    return record[:start] + struct.pack(f"<{len(dimensions)}d", *list_times(dimensions, times)) + record[end:]


def get_time_column(dimension: str) -> str:
    """Return the name of a dimension's time column in an archive. No dimension name contains a colon."""
    return f"{dimension}:assigned_us"
