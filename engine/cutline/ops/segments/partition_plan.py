"""Plans a partitioning, which splits a segment log by segment and compacts the segments that are due.

Compacting a segment takes time proportional to its size. So most segments only gain a part, and one is
compacted once it has had about as many changes as it has bands and tier players.
"""

import math
import os
from array import array
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from cutline.ops.segments import parts
from cutline.ops.segments.parts import (
    MAX_PARTS,
    REFILL_BEGIN,
    REFILL_END,
    REFILL_UNCHANGED,
    SegmentIndexEntry,
)
from cutline.ops.segments.ranking import EMPTY_RANKING
from cutline.ops.segments.segment_log_cache import SegmentChange, SegmentLogTrailer
from cutline.storage.definition import BoardDefinition
from cutline_base.tables import normalize_score

_MIN_LOG_BYTES, _MAX_LOG_BYTES, _LOG_BYTES_PER_PLAYER = 16_384, 262_144, 8
#: These limit the script that stores a plan to a few milliseconds.
SEGMENTS_PER_PARTITION, _COMPACTION_BUDGET, _COMPACTION_OVERHEAD = 1500, 80_000, 200
_MIN_CHANGES_TO_COMPACT = 64
#: Thousands of segments can have less than this share of the players, so those get fewer bands.
COARSE_SHARE = 0.01


class LoadedPlayers(NamedTuple):
    """The changes of one segment, where they are all new players whom this client has itself loaded."""

    #: numpy arrays of the players' sort values, and of their indexes in `encoded_ids` and `records`.
    sort_values: Any
    indexes: Any
    encoded_ids: Sequence[bytes]
    records: Sequence[bytes]


class PartitionPlan:
    """The plan for the `changes` of a log that is `log_bytes` long and ends in `trailer`."""

    def __init__(
        self,
        definition: BoardDefinition,
        changes: Mapping[bytes, list[SegmentChange] | LoadedPlayers],
        log_bytes: int,
        trailer: bytes,
        player_count: int,
    ) -> None:
        self._definition, self.changes, self._player_count = definition, changes, player_count
        self._refill_below, self._capacity = definition.get_segment_tier_limits()
        self.log_bytes, self.trailer = log_bytes, trailer
        #: The index entries that have been read, with the plan applied, and the subset that it changes.
        self.entries: dict[bytes, SegmentIndexEntry] = {}
        self.changed: dict[bytes, SegmentIndexEntry] = {}
        #: Parts to store and to delete, by name.
        self.parts: dict[bytes, bytes] = {}
        self.obsolete_parts: list[bytes] = []
        self.refill: Literal["begin", "end", None] = None
        #: Whether the plan leaves work for another partitioning.
        self.unfinished = False
        self._stored_parts: dict[bytes, int] = {}

    def load_index(self, stored: Mapping[bytes, bytes | None]) -> None:
        """Add the `stored` index entries, and append each of those segments' changes as a part."""
        for segment in stored.keys() - self.entries.keys():
            entry = self.entries[segment] = SegmentIndexEntry.decode(stored[segment])
            self._stored_parts[segment] = entry.part_count
            if isinstance(changes := self.changes.get(segment), LoadedPlayers):
                self._append_loaded(segment, entry, changes)
            elif changes:
                self._append_changes(segment, entry, changes)

    def _append_loaded(self, segment: bytes, entry: SegmentIndexEntry, loaded: LoadedPlayers) -> None:
        """Append loaded players. Those beyond the admission cutoff, nearly all, are only counted."""
        sort_values, indexes, encoded_ids, records = loaded
        is_admitted = sort_values <= entry.admission_cutoff
        tier_changes: list[SegmentChange] = [
            (math.inf, normalize_score(sort_value), encoded_ids[index], False, records[index])
            for sort_value, index in zip(
                sort_values[is_admitted].tolist(), indexes[is_admitted].tolist(), strict=True
            )
        ]
        tail_changes = sort_values[~is_admitted].repeat(2)
        tail_changes[::2] = math.inf
        entry.player_count += len(sort_values) - len(tier_changes)
        entry.change_count += len(sort_values) - len(tier_changes)
        self._append_changes(segment, entry, tier_changes, tail_changes.tobytes())

    def _append_changes(
        self, segment: bytes, entry: SegmentIndexEntry, changes: list[SegmentChange], tail_log: bytes = b""
    ) -> None:
        tier_changes, tail_changes = [], array("d", tail_log)
        admission_cutoff, exact_cutoff, absent = entry.admission_cutoff, entry.exact_cutoff, math.inf
        left_count = joined_count = 0
        for change in changes:
            old_sort_value, sort_value = change[0], change[1]
            if sort_value == absent:
                left_count += 1
            elif old_sort_value == absent:
                joined_count += 1
            if old_sort_value <= admission_cutoff or sort_value <= admission_cutoff:
                tier_changes.append(change)
                # `tier_size` is a lower bound, so a tie with the cutoff can leave the tier but not enter it.
                entry.tier_size += (sort_value < exact_cutoff) - (absent > old_sort_value <= exact_cutoff)
            elif old_sort_value != sort_value:
                tail_changes.append(old_sort_value)
                tail_changes.append(sort_value)
        entry.player_count += joined_count - left_count
        entry.has_removals |= left_count > 0
        entry.change_count += len(changes)
        self._append_part(
            segment, parts.encode_changes_part(tier_changes, tail_changes.tobytes(), REFILL_UNCHANGED)
        )

    def _append_part(self, segment: bytes, part: bytes) -> None:
        entry = self.changed[segment] = self.entries[segment]
        (name,) = parts.list_part_names(segment, entry.part_count, entry.part_count + 1)
        self.parts[name] = part
        entry.part_count += 1
        entry.digest = parts.chain_digest(entry.digest, [part])

    def needs_refill(self, entry: SegmentIndexEntry, margin: int = 0) -> bool:
        """Return whether the tier may need a refill. With an infinite `exact_cutoff` it has everyone."""
        required = min(entry.player_count, self._refill_below + entry.extra_capacity + margin)
        return entry.tier_size < required and entry.exact_cutoff < math.inf and not entry.refilling

    def request_tier_size(self, segment: bytes, min_tier_size: int) -> None:
        """Raise the segment's tier capacity so that it holds at least `min_tier_size` players."""
        entry = self.entries[segment]
        if entry.player_count and not entry.refilling and not self.needs_refill(entry):
            entry.extra_capacity = max(entry.extra_capacity, min_tier_size - self._refill_below)
            self.changed[segment] = entry

    def select_for_compaction(self, scrub: bool, threshold_factor: int = 1) -> dict[bytes, int]:
        """Return the segments to compact, with their numbers of stored parts.

        `scrub` adds those that a player has left. A load, whose changes are cheap to read, lets segments
        accumulate `threshold_factor` times as many changes.
        """
        due, budget_used = {}, 0
        for segment, entry in sorted(self.entries.items(), key=lambda pair: -pair[1].part_count):
            # A refill admits every player to the tier until the next compaction, so compact early.
            change_limit = (
                self._capacity
                if entry.admission_cutoff == math.inf
                else threshold_factor * max(_MIN_CHANGES_TO_COMPACT, entry.compacted_size)
            )
            # The limit varies with the code, so that similar segments do not all become due at once.
            part_limit = MAX_PARTS // 3 + segment[-1] % (MAX_PARTS // 3)
            over_threshold = entry.change_count > change_limit or entry.part_count > part_limit
            needed = self.needs_refill(entry) or (scrub and entry.has_removals)
            # A refill's begin or end may still add a part.
            forced = entry.part_count >= MAX_PARTS - 2 or (entry.part_count and not entry.player_count)
            if forced or ((over_threshold or needed) and budget_used < _COMPACTION_BUDGET):
                due[segment] = self._stored_parts[segment]
                budget_used += entry.compacted_size + _COMPACTION_OVERHEAD
            elif needed:
                self.unfinished = True
        return due

    def compact_segment(self, segment: bytes, stored: Sequence[bytes | None]) -> None:
        """Replace a segment's parts with one, or raise `ValueError` if the `stored` parts are damaged."""
        entry, first = self.entries[segment], len(stored)
        new_parts = [self.parts.pop(name) for name in parts.list_part_names(segment, first, entry.part_count)]
        all_parts = [*filter(None, stored), *new_parts]
        if parts.chain_digest(SegmentIndexEntry().digest, all_parts) != entry.digest:
            raise ValueError(f"segment {segment!r}: the parts do not match the digest {entry.digest.hex()}")
        coarse = entry.player_count < self._player_count * COARSE_SHARE
        ranking = parts.apply_parts(self._definition, EMPTY_RANKING, all_parts).compact(
            self._capacity + entry.extra_capacity, coarse
        )
        self.obsolete_parts += parts.list_part_names(segment, 0, first)
        self.changed[segment] = self.entries[segment] = SegmentIndexEntry(
            entry.refilling,
            ranking.exact_cutoff[0],
            ranking.admission_cutoff[0],
            player_count=ranking.player_count,
            tier_size=sum(key <= ranking.exact_cutoff for key in ranking.tier)
            if entry.refilling
            else len(ranking.tier),
            extra_capacity=entry.extra_capacity,
            compacted_size=len(ranking.tier) + len(ranking.counts.summary.low),
        )
        if ranking.player_count:
            self._append_part(segment, parts.encode_ranking_part(ranking))

    def begin_refill(self) -> None:
        """Start one scan that refills every tier that is or soon may be short. It needs the whole index."""
        margin = (self._capacity - self._refill_below) // 2
        short_segments = [
            segment for segment, entry in self.entries.items() if self.needs_refill(entry, margin)
        ]
        for segment in sorted(short_segments, key=lambda segment: self.entries[segment].tier_size)[
            :SEGMENTS_PER_PARTITION
        ]:
            self.entries[segment].refilling, self.entries[segment].admission_cutoff = True, math.inf
            self._append_part(segment, parts.encode_changes_part((), b"", REFILL_BEGIN))
        self.refill = "begin"

    def end_refill(self) -> None:
        """End the refill. It needs the whole index, and a log that was read after the scan finished."""
        for segment, entry in self.entries.items():
            if entry.refilling:
                entry.refilling = False
                self._append_part(segment, parts.encode_changes_part((), b"", REFILL_END))
        self.refill = "end"

    def build_trailer(self) -> bytes:
        estimated_limit = self.log_bytes * SEGMENTS_PER_PARTITION // max(1, len(self.changes))
        limit = min(estimated_limit, _LOG_BYTES_PER_PLAYER * self._player_count, _MAX_LOG_BYTES)
        if self.log_bytes < _MIN_LOG_BYTES:
            # Such a short log is a poor estimate of how many segments a full one has.
            limit = SegmentLogTrailer.from_log(self.trailer).limit_bytes
        limit = max(_MIN_LOG_BYTES, limit) // 2 * 2
        return SegmentLogTrailer(
            os.urandom(8), 0, limit, self._definition.options.segment_exact, self.unfinished
        ).encode()
