"""Decodes a player's record. lua/lib/record.lua describes the format and encodes it."""

import struct

from cutline.model.values import Score
from cutline.storage.codec.values import compute_digest
from cutline.storage.definition import BoardDefinition

DOUBLE_TAG, TAG_BITS = 8, 15
_DOUBLE = struct.Struct("<d")
TIMESTAMP_BIAS = 2**55


def decode_sort_value(record: bytes) -> Score:
    tag = record[0] & TAG_BITS
    if tag < DOUBLE_TAG:
        return int.from_bytes(record[1 : tag + 1], "little", signed=True)
    sort_value: float
    if tag == DOUBLE_TAG:
        (sort_value,) = _DOUBLE.unpack_from(record, 1)
    else:
        sort_value = int.from_bytes(record[1 : tag - 7], "little", signed=True) / 1000
    # An update keeps a record's tag where it can, so an integer may be stored in either of these forms.
    return sort_value if sort_value % 1 else int(sort_value)


def locate_tiebreak(definition: BoardDefinition, record: bytes) -> tuple[int, int]:
    tag = record[0] & TAG_BITS
    start = 1 + (tag - DOUBLE_TAG if tag > DOUBLE_TAG else tag)
    return start, start + (8 if definition.options.tiebreak else 0)


def build_member(definition: BoardDefinition, encoded_id: bytes, record: bytes) -> bytes:
    options, (start, end) = definition.options, locate_tiebreak(definition, record)
    if options.ties == "shared":
        return record[start:end] + encoded_id
    if options.ties == "random":
        return record[start:end] + compute_digest(encoded_id)[-4:].hex().encode() + encoded_id
    # Assignment times of 8 bytes each may lie between the timestamp and the codes.
    timestamp_bytes = (len(record) - 2 * (record[0] >> 4) - end) % 8
    timestamp_us = (
        int.from_bytes(record[end : end + timestamp_bytes], "little", signed=True) + definition.created_us
    )
    return (
        record[start:end]
        + (TIMESTAMP_BIAS + (timestamp_us if options.ties == "first" else -timestamp_us)).to_bytes(7)
        + encoded_id
    )


def get_segment_codes(record: bytes) -> bytes:
    return record[len(record) - 2 * (record[0] >> 4) :]


def replace_segment_codes(record: bytes, codes: bytes) -> bytes:
    return (
        bytes([record[0] & TAG_BITS | len(codes) << 3])
        + record[1 : len(record) - 2 * (record[0] >> 4)]
        + codes
    )
