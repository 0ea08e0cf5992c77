"""The stored form of a segment: an entry in its dimension's index, and a sequence of parts.

The first part may be a whole ranking, produced by compaction. Each other part has the segment's changes from
one partitioning of the segment log. Only clients read parts, so long ones are stored compressed.
"""

import math
import struct
from collections.abc import Iterable, Sequence
from compression import zstd
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Self

from msgpack import unpackb
from msgspec import msgpack

from cutline.ops.segments.ranking import MAX_CUTOFF, SegmentRanking
from cutline.ops.segments.segment_log_cache import SegmentChange
from cutline.storage.definition import BoardDefinition
from cutline_sketches.counts import BandCounts

#: A segment is compacted before it exceeds this many parts, so a reader can request all possible names.
MAX_PARTS = 48
#: A part's action after its changes are applied: none, or to begin or end a refill.
REFILL_UNCHANGED, REFILL_BEGIN, REFILL_END = 0, 1, 2

#: Compression saves a shorter part too few bytes to be worth the time.
_MIN_COMPRESSED_BYTES = 256
#: A Zstandard frame starts with these bytes. An uncompressed part starts with a MessagePack array header.
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_INDEX_ENTRY = struct.Struct("<?dd?BiiIII8s")


@dataclass(slots=True)
class SegmentIndexEntry:
    """lua/segments/segment_refill.lua reads the first three fields."""

    refilling: bool = False
    #: The cutoffs' sort values, as of the last compaction or the start of a refill.
    exact_cutoff: float = math.inf
    admission_cutoff: float = math.inf
    #: Whether a player has left since the last compaction. The parts may then still hold their id.
    has_removals: bool = False
    part_count: int = 0
    player_count: int = 0
    #: A lower bound on the number of players in the tier up to `exact_cutoff`.
    tier_size: int = 0
    #: Additional tier capacity, on a shard that has more than its share of the top rows.
    extra_capacity: int = 0
    #: The number of bands plus tier players at the last compaction, and the number of changes since.
    compacted_size: int = 0
    change_count: int = 0
    #: The chained digest of all parts.
    digest: bytes = bytes(8)

    @classmethod
    def decode(cls, stored: bytes | None) -> Self:
        if stored and len(stored) != _INDEX_ENTRY.size:
            raise ValueError("an index entry has the wrong length")
        return cls(*_INDEX_ENTRY.unpack(stored)) if stored else cls()

    def encode(self) -> bytes:
        return _INDEX_ENTRY.pack(*(getattr(self, name) for name in self.__slots__))


def list_part_names(segment: bytes, first: int, last: int = MAX_PARTS) -> list[bytes]:
    return [b"%s%c" % (segment, number) for number in range(first, last)]


def chain_digest(digest: bytes, parts: Iterable[bytes]) -> bytes:
    for part in parts:
        digest = blake2b(digest + part, digest_size=8).digest()
    return digest


def _encode_part(fields: tuple[object, ...]) -> bytes:
    part = msgpack.encode(fields)
    return zstd.compress(part) if len(part) >= _MIN_COMPRESSED_BYTES else part


def _decode_part(part: bytes) -> Any:
    return unpackb(zstd.decompress(part) if part.startswith(ZSTD_MAGIC) else part, use_list=False)


def encode_ranking_part(ranking: SegmentRanking) -> bytes:
    summary = b"".join(column.tobytes() for column in ranking.counts.summary)
    return _encode_part(
        (ranking.tier, ranking.admission_cutoff, ranking.exact_cutoff, summary, ranking.max_bounds_width)
    )


def encode_changes_part(tier_changes: Sequence[SegmentChange], tail_log: bytes, refill_action: int) -> bytes:
    return _encode_part((tier_changes, tail_log, refill_action))


def apply_parts(
    definition: BoardDefinition, ranking: SegmentRanking, parts: Iterable[bytes]
) -> SegmentRanking:
    """Return `ranking` with `parts` applied. The caller must have checked their digest."""
    tail_logs = []
    for part in parts:
        match _decode_part(part):
            case tier, admission_cutoff, exact_cutoff, summary, max_bounds_width:
                ranking = SegmentRanking(
                    tier,
                    admission_cutoff,
                    exact_cutoff,
                    BandCounts.from_bytes(summary, b""),
                    max_bounds_width,
                )
            case tier_changes, tail_log, refill_action:
                ranking = ranking.apply_changes(definition, tier_changes)
                tail_logs.append(tail_log)
                if refill_action:
                    ranking = (
                        ranking._replace(admission_cutoff=MAX_CUTOFF)
                        if refill_action == REFILL_BEGIN
                        else ranking._replace(exact_cutoff=ranking.admission_cutoff)
                    )
    return ranking.apply_changes(definition, (), b"".join(tail_logs))
