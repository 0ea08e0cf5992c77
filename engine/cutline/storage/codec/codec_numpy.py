"""The vectorised forms of lua/lib/record.lua's encoder and of lua/write/keep_rule.lua's rounding."""

from typing import Any

import numpy as np

from cutline.storage.codec.assignment_times import NEVER
from cutline.storage.codec.byte_columns import ByteColumn, view_windows
from cutline.storage.definition import BoardDefinition

#: Columns with a row for each player: the `ByteColumn` `encoded_id`, and the numpy arrays `hash`,
#: `sort_value`, `timestamp_us` and, if the board has one, `tiebreak`. With segments, `codes` has a big-endian
#: column for each of the eight dimensions, and `assignment_times` has one for each dimension of the board.
#: The latter defaults to `timestamp_us`.
ColumnBlock = dict[str, Any]
#: One part of each record, as a little-endian 64-bit word and the number of its bytes that are stored.
type _RecordPart = tuple[Any, Any]

_DOUBLE_TAG, _WORD_BYTES = 8, 8
_MIN_SORT_VALUE_BYTES, _MIN_TIMESTAMP_BYTES, _MAX_INTEGER_BYTES = 2, 5, 7


def encode_records(definition: BoardDefinition, block: ColumnBlock) -> ByteColumn:
    """Return the record of each player in `block`."""
    options = definition.options
    tags, sort_value_part = _encode_sort_values(block["sort_value"])
    parts = [sort_value_part]
    if options.tiebreak_sign:
        bits = (block["tiebreak"] * options.tiebreak_sign + 0.0).view(np.int64)
        parts.append(((bits ^ (bits >> 63 | np.int64(-(2**63)))).byteswap(), _WORD_BYTES))
    if options.has_timestamps:
        timestamps_us = block["timestamp_us"] - definition.created_us
        parts.append((timestamps_us, _count_bytes(timestamps_us, _MIN_TIMESTAMP_BYTES)))
    if "codes" in block:
        code_counts = ((block["codes"] != 0) * np.arange(1, 9)).max(axis=1)
        first_words, second_words = block["codes"].view("<i8").T
        first_sizes = np.minimum(2 * code_counts, _WORD_BYTES)
        parts += _encode_assignment_times(definition, block)
        parts += [(first_words, first_sizes), (second_words, 2 * code_counts - first_sizes)]
        tags = tags + 16 * code_counts
    return _concatenate_parts([(tags, 1), *parts])


def _encode_sort_values(sort_values: Any) -> tuple[Any, _RecordPart]:
    """Return the tags, and each value as an integer, as thousandths or as a double."""
    is_integer = sort_values == np.floor(sort_values)
    if is_integer.all():
        integers = sort_values.astype(np.int64)
        sizes = _count_bytes(integers, _MIN_SORT_VALUE_BYTES)
        return sizes, (integers, sizes)
    thousandths = np.floor(sort_values * 1000 + 0.5)
    is_scaled = ~is_integer & (thousandths / 1000 == sort_values) & (np.abs(thousandths) < 2**53)
    integers = np.where(is_scaled, thousandths, sort_values).astype(np.int64)
    is_double = ~(is_integer | is_scaled)
    sizes = np.where(is_double, _WORD_BYTES, _count_bytes(integers, _MIN_SORT_VALUE_BYTES))
    return sizes + _DOUBLE_TAG * is_scaled, (np.where(is_double, sort_values.view(np.int64), integers), sizes)


def _concatenate_parts(parts: list[_RecordPart]) -> ByteColumn:
    """Write each part as a whole word. The next part overwrites the bytes that are not stored."""
    row_count, stride = len(parts[0][0]), _WORD_BYTES * len(parts)
    buffer, starts = np.empty(row_count * stride, np.uint8), np.arange(row_count) * stride
    ends = starts.copy()
    for words, sizes in parts:
        view_windows(buffer, "<i8")[ends] = words
        ends += sizes
    return ByteColumn(buffer, starts, ends - starts)


def _encode_assignment_times(definition: BoardDefinition, block: ColumnBlock) -> list[_RecordPart]:
    """Return the assignment times in the form of lua/segments/assignment_times.lua."""
    if "assignment_times" not in block and definition.options.has_timestamps:
        return []
    has_code = block["codes"][:, : len(definition.options.segments)] != 0
    times = block.get("assignment_times", np.where(has_code, block["timestamp_us"][:, None], NEVER))
    latest = times.max(axis=1)
    is_uniform = (times == np.where(has_code, latest[:, None], NEVER)).all(axis=1)
    default = block["timestamp_us"] if definition.options.has_timestamps else definition.created_us
    list_length = ((times > NEVER) * np.arange(1, times.shape[1] + 1)).max(axis=1).clip(2)
    count = np.where(is_uniform, has_code.any(axis=1) & (latest != default), list_length)
    columns = [np.where(is_uniform, latest, times[:, 0]), *times.T[1:], np.full(len(times), NEVER)]
    return [(columns[index].view(np.int64), 8 * (count > index)) for index in range(count.max())]


def _count_bytes(numbers: Any, min_bytes: int) -> Any:
    """Return the number of bytes that each signed integer needs, but at least `min_bytes`."""
    magnitudes, sizes = np.abs(numbers), np.full(len(numbers), min_bytes)
    for size in range(min_bytes, min(_MAX_INTEGER_BYTES, int(magnitudes.max()).bit_length() // 8 + 1)):
        sizes += magnitudes >= 2 ** (8 * size - 1)
    return sizes


def round_as_sums(sort_values: Any, decimals: int) -> Any:
    """Round as lua/write/keep_rule.lua rounds a sum. `np.round` can change even an integer."""
    scaled = sort_values * 10.0**decimals
    nearest = np.rint(scaled)
    is_fractional = sort_values != np.floor(sort_values)
    rounded = np.where(is_fractional, nearest / 10.0**decimals, sort_values)
    is_near_half = is_fractional & (0.5 - np.abs(scaled - nearest) <= np.spacing(np.abs(scaled)))
    rounded[is_near_half] = [round(sort_value, decimals) for sort_value in sort_values[is_near_half].tolist()]
    return rounded + 0.0
