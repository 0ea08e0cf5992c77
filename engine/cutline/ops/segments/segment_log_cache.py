"""A client's copy of a segment log, sorted by segment. lua/segments/segment_log.lua describes the log."""

import struct
from typing import Literal, NamedTuple, Self

from msgpack import Unpacker

from cutline.model.values import Score
from cutline.storage.codec.segment_codes import decode_segments

#: The old and the new sort value (infinity for none), the encoded id, and the old and the new record.
type SegmentChange = tuple[Score, Score, bytes, bytes | Literal[False], bytes | Literal[False]]

_TRAILER = struct.Struct("<B8sdII?")
TRAILER_BYTES = _TRAILER.size
_MSGPACK_STR_25 = 185


class SegmentLogTrailer(NamedTuple):
    epoch: bytes
    checksum: float
    limit_bytes: int
    segment_exact: int
    unfinished: bool

    @classmethod
    def from_log(cls, log: bytes) -> Self:
        return cls(*_TRAILER.unpack(log[-TRAILER_BYTES:])[1:])

    def encode(self) -> bytes:
        return _TRAILER.pack(_MSGPACK_STR_25, *self)


def get_log_epoch(log: bytes) -> bytes:
    """Return the epoch in the trailer of `log`, or empty bytes if there is none."""
    return log[1 - TRAILER_BYTES : 9 - TRAILER_BYTES]


class SegmentLogCache:
    """An append-only copy of the log within one epoch. It is not thread-safe."""

    def __init__(self, log: bytes) -> None:
        self.epoch = get_log_epoch(log)
        #: Identifies this object where a reference to it would keep it in memory.
        self.token = object()
        self.log = bytearray()
        self.changes: dict[bytes, list[SegmentChange]] = {}
        #: The last record of each player who has changed, or False if they are in no segment now.
        self.latest_records: dict[bytes, bytes | Literal[False]] = {}
        self._change_lists: dict[bytes, list[list[SegmentChange]]] = {}
        self._append(log)

    def extend(self, start: int, tail: bytes) -> bool:
        """Append `tail`, which is the log from offset `start`. Return False if it is of a different log."""
        overlap_bytes = min(len(tail), len(self.log) - start)
        if len(tail) < TRAILER_BYTES or self.log[start : start + overlap_bytes] != tail[:overlap_bytes]:
            return False
        if overlap_bytes < len(tail):
            self._append(tail[overlap_bytes:])
        return True

    def _append(self, log: bytes) -> None:
        """Parse and append `log`, or raise `ValueError` if it is damaged."""
        unpacker = Unpacker(raw=True, use_list=False, max_buffer_size=len(log) + 1)
        unpacker.feed(log)
        lists, latest, item = self._change_lists, self.latest_records, b""
        try:
            for item in unpacker:
                if type(item) is bytes:
                    continue
                for change in zip(*[iter(item)] * 5, strict=True):
                    _, _, encoded_id, old, new = change
                    latest[encoded_id], record = new, new or old
                    codes = record[-2 * (record[0] >> 4) :]
                    for change_list in lists.get(codes) or self._create_change_lists(codes):
                        change_list.append(change)
        except (TypeError, IndexError) as error:
            raise ValueError("a change has the wrong form") from error
        if log and item != log[1 - TRAILER_BYTES :]:
            raise ValueError("the log has no trailer")
        self.log += log

    def _create_change_lists(self, codes: bytes) -> list[list[SegmentChange]]:
        change_lists = self._change_lists[codes] = [
            self.changes.setdefault(segment, []) for segment in decode_segments(codes)
        ]
        return change_lists
