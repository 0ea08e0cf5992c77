"""Segment limits, and validation of dimension names and segment values."""

import numbers
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from cutline.errors import InvalidInput
from cutline.model.values import describe_value

#: A player's segment values, by dimension. An int is converted to its decimal string.
type SegmentValues = Mapping[str, str | int | None]

MAX_DIMENSIONS = 8
#: As in lua/segments/segment_values.lua.
MAX_DIMENSION_VALUES = 10_000
MAX_SEGMENT_EXACT = 10_000
MAX_DIMENSION_NAME_LENGTH = 64
MAX_SEGMENT_VALUE_BYTES = 256
#: The fixed columns of an export, which also has one column for each dimension.
_RESERVED_NAMES = ("rank", "player", "score", "top_percent", "tiebreak", "reached", "period", "badge")


def check_dimension(name: object) -> str:
    if (
        not isinstance(name, str)
        or not 0 < len(name) <= MAX_DIMENSION_NAME_LENGTH
        or not name.isprintable()
        or name != name.strip()
        or not set(name).isdisjoint(":=,")
    ):
        raise InvalidInput(
            f"a dimension's name is 1 to {MAX_DIMENSION_NAME_LENGTH} printable characters, with no "
            "colon, comma or equals "
            f"sign and no space at either end, not {reprlib.repr(name)}",
            "segments",
        )
    return name


def parse_dimensions(given: Iterable[Any]) -> tuple[str, ...]:
    names = tuple(map(check_dimension, given))
    if len(names) > MAX_DIMENSIONS:
        raise InvalidInput(f"a board has at most {MAX_DIMENSIONS} dimensions, not {len(names)}", "segments")
    used_names = set(_RESERVED_NAMES)
    for name in names:
        if name.casefold() in used_names:
            conflict = (
                "a column of every export"
                if name.casefold() in _RESERVED_NAMES
                else "another dimension already"
            )
            raise InvalidInput(f"{name!r} cannot name a dimension: it names {conflict}", "segments")
        used_names.add(name.casefold())
    return names


def check_segment_value(dimension: str, value: object) -> str:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value).bit_length() < 800:
        return str(int(value))
    if not isinstance(value, str):
        problem = f"must be text or an int, not {describe_value(value)}"
    elif not value:
        problem = "is empty; leave it out, or give None"
    elif value.encode(errors="replace").decode() != value:
        problem = "is not valid Unicode"
    elif len(value.encode()) > MAX_SEGMENT_VALUE_BYTES:
        problem = f"is too long: {len(value.encode())} bytes, and the most is {MAX_SEGMENT_VALUE_BYTES}"
    else:
        return value
    raise InvalidInput(f"the value of dimension {dimension!r} {problem}", "segments")


def build_no_dimension_error(board: str, name: str, dimensions: Iterable[str]) -> InvalidInput:
    detail = f"its dimensions are {', '.join(dimensions)}" if dimensions else "it has no segments"
    return InvalidInput(f"board {board!r} has no dimension {name!r}; {detail}", "segments")


def build_value_limit_error(board: str, dimension: str, value: str) -> InvalidInput:
    return InvalidInput(
        f"dimension {dimension!r} of board {board!r} takes at most {MAX_DIMENSION_VALUES:,} values, "
        f"so it has no room for {value!r}",
        "segments",
    )
