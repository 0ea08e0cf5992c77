"""Finds the rows inside a JSON document: an array under a key, or an object with a member for each row."""

import mmap
import re
from collections import deque
from collections.abc import Iterator
from enum import Enum, auto
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import msgspec

from cutline.formats.source import SourceFile

#: The value of `rows_key` for the document itself.
ROOT_KEY = "."
_MAX_DEPTH = 8
# A `Raw` only points into the file, so a large array is not read into memory.
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class RowShape(Enum):
    #: [{"player": "ada", "score": 30}]
    ARRAY = auto()
    #: {"11": {"name": "ada", "points": 30}}, whose rows get the further column `key`.
    KEYED_OBJECTS = auto()
    #: {"ada": 30}, whose rows have the columns `key` and `value`.
    KEYED_SCALARS = auto()


class RowSet(NamedTuple):
    key: str
    shape: RowShape
    json: msgspec.Raw
    #: 0 for an array, which is not parsed.
    member_count: int = 0

    def write_array(self, path: Path) -> Path:
        """Write the rows to `path` as one JSON array of objects."""
        with path.open("wb") as stream:
            if self.shape is RowShape.ARRAY:
                stream.write(self.json)
                return path
            stream.write(b"[")
            for index, row in enumerate(self._build_rows()):
                stream.write(b"," * bool(index) + msgspec.json.encode(row))
            stream.write(b"]")
        return path

    def _build_rows(self) -> Iterator[dict[str, object]]:
        members = _decode_members(self.json)
        if self.shape is RowShape.KEYED_SCALARS:
            return ({"key": key, "value": value} for key, value in members.items())
        rows = {key: value for key, value in members.items() if _get_first_byte(value) == b"{"}
        has_own_key = any(name.casefold() == "key" for row in rows.values() for name in _decode_members(row))
        column = "_key" if has_own_key else "key"
        return ({column: key, **_decode_members(row)} for key, row in rows.items())


def _get_first_byte(value: msgspec.Raw) -> bytes:
    return bytes(memoryview(value)[:1])


def find_row_sets(body: Path) -> list[RowSet]:
    """Return every candidate, outermost first. There are none unless `body` is one complete object."""
    with body.open("rb") as stream:
        document = msgspec.Raw(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    try:
        return list(_walk_objects(document))
    except msgspec.DecodeError, RecursionError:
        return []


def _walk_objects(document: msgspec.Raw) -> Iterator[RowSet]:
    pending = deque[tuple[tuple[str, ...], msgspec.Raw]]([((), document)])
    while pending:
        path, json = pending.popleft()
        members, first_bytes = _decode_members(json), set[bytes]()
        for name, value in members.items():
            opening = bytes(memoryview(value)[:256])
            first_bytes.add(opening[:1])
            if opening[:1] == b"[" and opening[1:].lstrip()[:1] in (b"{", b"]"):
                yield RowSet(".".join((*path, name)), RowShape.ARRAY, value)
            elif opening[:1] == b"{" and len(path) < _MAX_DEPTH:
                pending.append(((*path, name), value))
        key = ".".join(path) or ROOT_KEY
        # A null member, which starts with "n", is a deleted row or a missing score.
        if first_bytes - {b"n"} == {b"{"}:
            yield RowSet(key, RowShape.KEYED_OBJECTS, json, len(members))
        elif first_bytes and not first_bytes & {b"{", b"["}:
            yield RowSet(key, RowShape.KEYED_SCALARS, json, len(members))


def reject_nonstandard_json(source: SourceFile, body: Path) -> None:
    """Reject a document with NaN or a trailing comma. DuckDB reads it, but its rows cannot be located."""
    with body.open("rb") as stream:
        try:
            _decode_members(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        except RecursionError:
            raise source.build_error("this JSON is nested too deeply") from None
        except msgspec.DecodeError as error:
            advice = (
                "Write null in place of NaN or Infinity, no comment, and no comma before a closing bracket"
            )
            raise source.build_error(f"{error}. {advice}", _locate_error(source, body, str(error))) from None


def _locate_error(source: SourceFile, body: Path, message: str) -> str:
    """Return the line of the byte offset in a message of msgspec, if it has one."""
    if not (match := re.search(r"\(byte (\d+)\)", message)):
        return ""
    with body.open("rb") as stream:
        ends = enumerate(accumulate(map(len, stream)), source.spec.skip + 1)
        return next((f"line {number}" for number, end in ends if end > int(match[1])), "")
