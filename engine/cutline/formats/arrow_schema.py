"""Reads the column types of the Arrow schema that pandas, polars and pyarrow store in a Parquet file.

The schema is a FlatBuffers message, defined by Arrow's `Message.fbs` and `Schema.fbs`. Arrow libraries reject
a whole schema for one type that they lack, such as the Int128 of polars, so this reads only what it needs.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple, Self

_CONTINUATION_MARKER = b"\xff" * 4
# Field ids in the tables Message, Schema and Field, and in the tables Int and Duration.
_MESSAGE_HEADER, _SCHEMA_FIELDS = 2, 1
_FIELD_NAME, _FIELD_TYPE_TAG, _FIELD_TYPE = 0, 2, 3
_BIT_WIDTH = _UNIT = 0
# Tags of the union Type.
_INT, _DURATION = 2, 18
_MILLISECOND = 1


class ArrowType(NamedTuple):
    #: For a duration, the decimal digits of a second in its unit: 0, 3, 6 or 9.
    duration_digits: int | None = None
    is_int128: bool = False


class _Table(NamedTuple):
    """A FlatBuffers table. It starts with the offset of its vtable, which has the offset of each field."""

    data: bytes
    position: int

    def unpack_int(self, code: str, position: int) -> int:
        return int(struct.unpack_from(f"<{code}", self.data, position)[0])

    def find_field(self, field_id: int) -> int | None:
        vtable, entry = self.position - self.unpack_int("i", self.position), 4 + 2 * field_id
        offset = self.unpack_int("H", vtable + entry) if entry < self.unpack_int("H", vtable) else 0
        return self.position + offset if offset else None

    def read_scalar(self, field_id: int, code: str, default: int) -> int:
        position = self.find_field(field_id)
        return default if position is None else self.unpack_int(code, position)

    def follow_offset(self, position: int | None) -> Self:
        if position is None:
            raise struct.error("a required field is absent")
        return self._replace(position=position + self.unpack_int("I", position))

    def read_table(self, field_id: int) -> Self:
        return self.follow_offset(self.find_field(field_id))

    def read_string(self, field_id: int) -> str:
        if self.find_field(field_id) is None:
            return ""
        start = self.read_table(field_id).position + 4
        return self.data[start : start + self.unpack_int("I", start - 4)].decode()

    def read_tables(self, field_id: int) -> Iterator[Self]:
        vector = self.read_table(field_id).position
        return (self.follow_offset(vector + 4 + 4 * index) for index in range(self.unpack_int("I", vector)))


def read_arrow_types(message: bytes) -> dict[str, ArrowType]:
    """Return the top-level columns' types by name. Raises `struct.error` if `message` is malformed."""
    # The length prefix is preceded by a marker since Arrow 0.15.
    body = message.removeprefix(_CONTINUATION_MARKER)[4:]
    schema = _Table(body, 0).follow_offset(0).read_table(_MESSAGE_HEADER)
    return {field.read_string(_FIELD_NAME): _read_type(field) for field in schema.read_tables(_SCHEMA_FIELDS)}


def _read_type(field: _Table) -> ArrowType:
    tag = field.read_scalar(_FIELD_TYPE_TAG, "B", 0)
    if tag == _DURATION:
        return ArrowType(3 * field.read_table(_FIELD_TYPE).read_scalar(_UNIT, "h", _MILLISECOND))
    return ArrowType(
        is_int128=tag == _INT and field.read_table(_FIELD_TYPE).read_scalar(_BIT_WIDTH, "i", 0) == 128
    )
