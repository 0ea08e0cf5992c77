"""Turns segments' values into their codes and back. See lua/segments/segment_values.lua.

A code keeps its meaning only within one revision of a board. A read that translates codes must therefore
check the revision with its data, and run inside `read_with_stable_codes`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import batched

from cutline.errors import FormatError, InvalidInput
from cutline.model.segments import build_no_dimension_error, build_value_limit_error, check_dimension
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.revisions import build_contention_error, reload_definition
from cutline.storage.codec.segment_codes import (
    EMPTY_SEGMENT,
    Labels,
    decode_label,
    decode_segments,
    encode_label,
    is_segment,
)
from cutline.storage.keys import Shard
from cutline.transport.effects import Op, build_transaction

LABELS_PER_CALL = 500
_MAX_LABEL_MISSES = 3


class MissingLabel(FormatError):
    """No shard has a code's label. It may have been freed since the code was read."""


def resolve_dimension_index(handle: BoardHandle, dimension: str) -> Op[int]:
    """Return the index of `dimension`, reloading the definition in case it was just added."""
    if check_dimension(dimension) not in handle.options.segments:
        yield from reload_definition(handle)
        if dimension not in handle.options.segments:
            raise build_no_dimension_error(handle.name, dimension, handle.options.segments)
    return handle.options.segments.index(dimension)


def _read_fields(
    handle: BoardHandle, shards: Sequence[Shard], key: str, names: Sequence[bytes]
) -> Op[dict[bytes, bytes]]:
    """Return the fields `names` that any of `shards` has. `key` is the `Shard` attribute naming the hash."""
    values: dict[bytes, bytes] = {}
    for batch in batched(names if shards else (), LABELS_PER_CALL, strict=False):
        calls = [
            build_transaction(s.slot, [("GET", s.revision_key), ("HMGET", getattr(s, key), *batch)])
            for s in shards
        ]
        for _, replies in (yield from period_states.execute_at_revision(handle, shards, calls.copy)):
            values |= {name: reply for name, reply in zip(batch, replies, strict=True) if reply}
    return values


def look_up(handle: BoardHandle, names: Sequence[bytes]) -> Op[dict[bytes, bytes]]:
    """Return and cache the code of each label, and the label of each code, among `names`."""
    cache = handle.segment_codes
    values = yield from _read_fields(handle, handle.shards[:1], "segment_values_key", names)
    values |= yield from _read_fields(
        handle, handle.shards[1:], "segment_values_key", [x for x in names if x not in values]
    )
    if cache is handle.segment_codes:
        cache.add_pairs(pair[::-1] if is_segment(pair[0]) else pair for pair in values.items())
    return values


def read_with_stable_codes[T](handle: BoardHandle, read: Callable[[], Op[T]]) -> Op[T]:
    """Run `read` again until the revision has not changed during it."""
    deadline, miss_count = None, 0
    while True:
        cache = handle.segment_codes
        try:
            result = yield from read()
            if cache is handle.segment_codes:
                return result
        except MissingLabel:
            miss_count += cache is handle.segment_codes
            if miss_count == _MAX_LABEL_MISSES:
                raise
        deadline = deadline or handle.session.start_deadline()
        if deadline.has_expired():
            raise build_contention_error(handle)


def resolve_segment(handle: BoardHandle) -> Op[bytes]:
    """Return the code of the handle's segment, or `EMPTY_SEGMENT` if its value has none."""
    assert handle.segment is not None
    label = encode_label(*handle.segment)
    if segment := handle.segment_codes.segment_by_label.get(label):
        return segment
    yield from resolve_dimension_index(handle, handle.segment[0])
    return (yield from look_up(handle, [label])).get(label, EMPTY_SEGMENT)


def resolve_segments(handle: BoardHandle, segments: Iterable[bytes]) -> Op[dict[bytes, bytes]]:
    """Return the label of each of `segments`."""
    cached = handle.segment_codes.label_by_segment
    labels = {segment: cached.get(segment, b"") for segment in segments}
    if missing := [segment for segment, label in labels.items() if not label]:
        labels |= yield from look_up(handle, missing)
        if not all(labels.values()):
            yield from reload_definition(handle)
            raise MissingLabel(
                f"board {handle.name!r} has lost the name of a segment; restore it from a backup"
            )
    return labels


def resolve_codes(handle: BoardHandle, codes: Iterable[bytes]) -> Op[dict[bytes, Labels]]:
    """Return the labels for each record's `codes`."""
    segments = {each: decode_segments(each) for each in set(codes)}
    labels = yield from resolve_segments(
        handle, {x for record_segments in segments.values() for x in record_segments}
    )
    return {
        each: tuple([labels[segment] for segment in record_segments])
        for each, record_segments in segments.items()
    }


def read_dimension_usage(
    handle: BoardHandle, dimension: str, values: Sequence[str]
) -> Op[tuple[int, list[str]]]:
    """Return how many values `dimension` has allocated, and which of `values` are not among them."""
    number = bytes([(yield from resolve_dimension_index(handle, dimension))])
    count, labels = 0, {encode_label(dimension, value): value for value in values}
    for key in ("segment_values_key", "reserved_values_key"):
        fields = yield from _read_fields(handle, handle.shards[:1], key, [number, *labels])
        count += int(fields.get(number, 0))
        labels = {label: value for label, value in labels.items() if label not in fields}
    return count, list(labels.values())


def find_label_error(
    handle: BoardHandle, labels: Iterable[bytes], refused: Mapping[bytes, bytes]
) -> InvalidInput | None:
    """Return the error for the first of `labels` that could not be given a code."""
    for label in filter(refused.__contains__, labels):
        dimension, value = decode_label(label)
        if refused[label] == b"no dimension":
            return build_no_dimension_error(handle.name, dimension, handle.options.segments)
        return build_value_limit_error(handle.name, dimension, value)
    return None
