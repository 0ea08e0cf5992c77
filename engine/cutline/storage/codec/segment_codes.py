"""Encodes segment labels and codes. lua/segments/segment_values.lua defines the terms."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Literal

from cutline.errors import InvalidInput
from cutline.model.segments import MAX_DIMENSIONS, check_dimension, check_segment_value

type Labels = tuple[bytes, ...]

SEGMENT_BYTES = 3
NO_CODE, _CLEARED_CODE = bytes(2), b"\xff\xff"
_MAX_CACHED_LABELS = 50_000
#: Represents a value that no player has had. Its dimension number exists on no board.
EMPTY_SEGMENT = bytes([MAX_DIMENSIONS, 0, 1])


def encode_label(dimension: object, value: object) -> bytes:
    """Encode a label. A `value` of None gives the label that clears the dimension."""
    name = check_dimension(dimension)
    return f"{name}\0{'' if value is None else check_segment_value(name, value)}".encode()


_label_cache: dict[tuple[object, ...], Labels] = {}


def encode_labels(values: object, *, allow_clear: bool = False) -> Labels:
    """Encode a mapping from dimensions to values. None is skipped, unless `allow_clear` is set."""
    if type(values) is not dict and not isinstance(values, Mapping):
        raise InvalidInput(
            f"segments must map dimensions to values, like {{'country': 'DE'}}, not {reprlib.repr(values)}",
            "segments",
        )
    pairs = tuple(values.items())
    try:
        return _label_cache[pairs]
    except KeyError, TypeError:
        labels = tuple(
            [encode_label(name, value) for name, value in pairs if allow_clear or value is not None]
        )
    # Only strings are cached, because True and 1.0 compare equal to 1.
    if all(type(value) is str for _, value in pairs):
        if len(_label_cache) >= _MAX_CACHED_LABELS:
            _label_cache.clear()
        _label_cache[pairs] = labels
    return labels


class SegmentEncoder:
    """Converts rows' labels to the arguments of lua/segments/membership.lua, for one board definition."""

    def __init__(self, dimension_count: int, segment_by_label: Mapping[bytes, bytes]) -> None:
        self._dimension_count, self._segment_by_label = dimension_count, segment_by_label
        self._codes_by_labels: dict[Labels | bool, bytes | bool] = {False: False}

    def find_unknown_labels(self, column: Iterable[Labels | Literal[False]]) -> list[bytes]:
        """Return the labels whose segments are not known, in order of first occurrence."""
        new = [labels for labels in dict.fromkeys(column) if labels and labels not in self._codes_by_labels]
        return [x for x in dict.fromkeys(chain.from_iterable(new)) if x not in self._segment_by_label]

    def _encode_codes(self, labels: Labels) -> bytes | bool:
        if not all(label in self._segment_by_label for label in labels):
            return True
        codes = [NO_CODE] * self._dimension_count
        for label in labels:
            segment = self._segment_by_label[label]
            codes[segment[0]] = segment[1:]
        return b"".join(codes)

    def build_arguments(self, column: Sequence[Labels | Literal[False]]) -> dict[str, object]:
        distinct = set(column)
        if len(self._codes_by_labels) >= _MAX_CACHED_LABELS:
            self._codes_by_labels = {False: False}
        encoded, rejected = self._codes_by_labels, dict[Labels | bool, bytes | bool]()
        for labels in distinct.difference(encoded):
            codes = self._encode_codes(labels or ())
            (rejected if codes is True else encoded)[labels] = codes
        used = {x: self._segment_by_label[x] for row in distinct.difference(rejected) if row for x in row}
        used = {label: segment for label, segment in used.items() if segment[1:] != _CLEARED_CODE}
        return {
            "segments": list(map((encoded | rejected if rejected else encoded).__getitem__, column)),
            "uncoded": bool(rejected),
            "labels": list(used),
            "segments_named": list(used.values()),
        }


class CodeCache:
    """The codes that a client has read under one board revision, during which no code is reused."""

    def __init__(self, dimensions: int) -> None:
        self.segment_by_label: dict[bytes, bytes] = {}
        self.label_by_segment: dict[bytes, bytes] = {}
        self.encoder = SegmentEncoder(dimensions, self.segment_by_label)

    def add_pairs(self, pairs: Iterable[tuple[bytes, bytes]]) -> None:
        for label, segment in pairs:
            self.label_by_segment[segment], self.segment_by_label[label] = label, segment


def is_segment(name: bytes) -> bool:
    """Return whether a field of the hash `values` is a segment. A label starts with a printable byte."""
    return len(name) == SEGMENT_BYTES and name[0] < MAX_DIMENSIONS


def decode_labels(labels: Labels) -> dict[str, str]:
    """Return the values by dimension."""
    return dict(map(decode_label, labels))


@lru_cache(100_000)
def decode_label(label: bytes) -> tuple[str, str]:
    """Return the dimension and the value."""
    dimension, _, value = label.decode().partition("\0")
    return dimension, value


@lru_cache(65_536)
def decode_segments(codes: bytes) -> tuple[bytes, ...]:
    pairs = [codes[offset : offset + 2] for offset in range(0, len(codes), 2)]
    return tuple(bytes([dimension]) + code for dimension, code in enumerate(pairs) if code != NO_CODE)
