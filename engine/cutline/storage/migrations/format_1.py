"""Reads the band counters of format 1, to migrate them. docs/storage.md describes the old form."""

from collections.abc import Mapping

import numpy as np

from cutline_sketches.arrays import FloatArray, IntArray
from cutline_sketches.bands import MAX_SORT_VALUE, Bands

_LAST_LEVEL = 11
_NODE_BYTES = 260
_ZERO_HEAD = 2048
_EXPONENT_BIAS = 1075
_TAIL_BITS = 54
_TAIL_ONES = (1 << _TAIL_BITS) - 1
_TOTAL_MASK = 0x7FFFFFFF


def _decode_edge(head: IntArray, tail: IntArray, *, upper: bool) -> FloatArray:
    """Return the least sort value whose path is at or after this one, or the greatest at or before it."""
    sign = np.sign(head - _ZERO_HEAD)
    power = np.abs(head - _ZERO_HEAD) - _EXPONENT_BIAS
    tail = tail ^ ((sign >> 1) & _TAIL_ONES)
    outward = (sign > 0) == upper
    # Close the gap that the "has a fraction" bit made. A fraction of zero is no fraction.
    flag = 1 << (_TAIL_BITS - 1 - np.clip(power, 0, _TAIL_BITS - 1))
    fraction = np.where(tail & flag, np.maximum((tail & (flag - 1)) << 1, 1), 0)
    bits = np.where(power >= 0, (tail & -(flag << 1)) | fraction, tail) | (1 << _TAIL_BITS)
    # A double has two bits fewer than a tail, and fewer still if it is subnormal.
    spare_bits = 2 + np.maximum(-1022 - power, 0)
    steps = np.where(outward, bits >> spare_bits, -(-bits >> spare_bits))
    size = np.ldexp(steps.astype(np.float64), (power - _TAIL_BITS + spare_bits).astype(np.int32))
    return np.asarray(sign * np.minimum(size, MAX_SORT_VALUE))


def _decode_child_edges(
    head: IntArray, tail: IntArray, level: IntArray, slot: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the closed sort value interval of a child, given its parent's path and level."""
    head = head + np.select([level == 0, level == 1], [slot * 64, slot])
    shift = _TAIL_BITS - 6 * np.maximum(level - 1, 0)
    tail = tail | (np.where(level >= 2, slot, 0) << shift)
    max_exponent = _EXPONENT_BIAS + 53
    first, last = (
        np.clip(end, _ZERO_HEAD - max_exponent, _ZERO_HEAD + max_exponent)
        for end in (head, head + 63 * (level == 0))
    )
    return _decode_edge(first, tail, upper=False), _decode_edge(last, tail | ((1 << shift) - 1), upper=True)


def decode_format_1_bands(nodes: Mapping[bytes, bytes], all_integers: bool) -> Bands:
    """Decode the bands. `all_integers` means that no score has a fraction.

    Raises `ValueError` if `nodes` is corrupt.
    """
    paths = list(nodes)
    if {len(node) for node in nodes.values()} - {_NODE_BYTES} or max(
        map(len, paths), default=0
    ) >= _LAST_LEVEL:
        raise ValueError("a node has an invalid size or depth")
    words = np.frombuffer(b"".join(nodes.values()), "<u4").reshape(-1, 65).astype(np.int64) & _TOTAL_MASK
    leaf_counts, rows = words[:, 1:].copy(), {path: row for row, path in enumerate(paths)}
    for path, row in rows.items():
        if path and words[row, 0]:
            if path[:-1] not in rows or path[-1] > 63:
                raise ValueError("a node has no parent")
            leaf_counts[rows[path[:-1]], path[-1]] -= words[row, 0]
    if (leaf_counts < 0).any() or leaf_counts.sum() != (words[rows[b""], 0] if b"" in rows else 0):
        raise ValueError("the nodes' totals differ from the sums of their children")
    digits = np.array(paths, f"S{_LAST_LEVEL}").view(np.uint8).reshape(-1, _LAST_LEVEL).astype(np.int64)
    head, tail = digits[:, 0] * 64 + digits[:, 1], digits[:, 2:] @ (1 << np.arange(_TAIL_BITS - 6, -1, -6))
    node, slot = np.nonzero(leaf_counts)
    low, high = _decode_child_edges(
        head[node], tail[node], np.array(list(map(len, paths)), np.int64)[node], slot
    )
    if all_integers and (np.ceil(low) <= high).all():
        low, high = np.ceil(low), np.floor(high)
    # Merge the bands that now cover the same sort values.
    ranges, range_indexes = np.unique(np.stack([low + 0.0, 0.0 - high], axis=1), axis=0, return_inverse=True)
    counts = np.bincount(range_indexes.ravel(), leaf_counts[node, slot], len(ranges)).astype(np.int64)
    return Bands(ranges[:, 0].copy(), 0.0 - ranges[:, 1], counts, np.zeros(len(ranges), np.uint8))
