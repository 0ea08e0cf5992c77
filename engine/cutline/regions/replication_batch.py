"""Converts one region's outbox entries to the batch that another region applies."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from cutline.errors import Conflict
from cutline.ops.period_tasks import retention
from cutline.ops.segments import segment_values
from cutline.ops.write.reservations import Reservation
from cutline.regions.replicas import RegionReplica
from cutline.storage import outboxes
from cutline.storage.codec.assignment_times import reorder_times
from cutline.storage.codec.records import get_segment_codes, replace_segment_codes
from cutline.storage.codec.segment_codes import NO_CODE, decode_label
from cutline.storage.codec.values import hash_ids
from cutline.storage.keys import ASSIGNMENTS_PERIOD
from cutline.storage.outboxes import (
    OVERRIDE_ENCODED_ID,
    OVERRIDE_PERIOD,
    VALUES_PER_WRITE,
    OutboxEntry,
    locate_records,
)
from cutline.storage.scripts.regions import ReplicationBatch


def _group_into_parts(entries: Iterable[OutboxEntry]) -> list[list[Any]]:
    """Group consecutive entries into parts, each of which ends at the first entry with overrides.

    A part is the list that apply_changes.lua takes: the writes, their hashes, the overrides, their hashes,
    the initial version vector or False, and the start position, or False if the writes are in no submit log.
    """
    parts: list[list[Any]] = []
    is_logged = False
    for entry in entries:
        position = entry.start.offset if entry.is_logged else False
        if not parts or parts[-1][2] or parts[-1][4] is not False or entry.is_logged != is_logged:
            parts.append([[], [], [], [], False, position])
        is_logged = entry.is_logged
        parts[-1][0] += entry.writes
        parts[-1][2], parts[-1][4] = [override.copy() for override in entry.overrides], entry.initial_versions
    for part in parts:
        part[1] = hash_ids(part[0][outboxes.WRITE_ENCODED_ID :: VALUES_PER_WRITE])
        part[3] = hash_ids(override[OVERRIDE_ENCODED_ID] or b"" for override in part[2])
    return parts


class ReplicationBatchBuilder:
    def __init__(self, source: RegionReplica, target: RegionReplica) -> None:
        self._source, self._target = source, target

    def build_batch(
        self, entries: Sequence[OutboxEntry], entered_periods: Mapping[bytes, Collection[bytes]]
    ) -> ReplicationBatch:
        """`entered_periods` is the result of `player_removal.clear_players` for `entries`."""
        parts, handle = _group_into_parts(entries), self._target.handle
        players: dict[bytes, tuple[list[bytes], list[int]]] = {}
        all_period_players: tuple[list[bytes], list[int]] = [], []
        for writes, hashes, overrides, override_hashes, *_ in parts:
            periods = writes[outboxes.WRITE_PERIOD :: VALUES_PER_WRITE]
            encoded_ids = writes[outboxes.WRITE_ENCODED_ID :: VALUES_PER_WRITE]
            for period in (distinct := set(periods)):
                group = players.setdefault(period, ([], []))
                rows = (
                    range(len(periods))
                    if len(distinct) == 1
                    else [i for i, x in enumerate(periods) if x == period]
                )
                group[0].extend(map(encoded_ids.__getitem__, rows))
                group[1].extend(map(hashes.__getitem__, rows))
            for override, id_hash in zip(overrides, override_hashes, strict=True):
                period = override[OVERRIDE_PERIOD]
                group = players.setdefault(period, ([], [])) if period else all_period_players
                group[0].append(override[OVERRIDE_ENCODED_ID] or b"")
                group[1].append(id_hash)
        for encoded_id, id_hash in zip(*all_period_players, strict=True):
            for period in entered_periods.get(encoded_id, ()):
                group = players.setdefault(period, ([], []))
                group[0].append(encoded_id)
                group[1].append(id_hash)
        players_by_period = {period.decode(): group for period, group in players.items()}
        if handle.assignment_periods and (players_by_period or all_period_players[0]):
            # The script looks up each player's segment assignments.
            lists = [all_period_players, *players_by_period.values()]
            players_by_period[ASSIGNMENTS_PERIOD] = (
                [x for group in lists for x in group[0]],
                [x for group in lists for x in group[1]],
            )
        expired = self._select_expired(players_by_period)
        kept = {name: group for name, group in players_by_period.items() if name not in expired}
        labels, revision = dict[bytes, bytes](), b""
        if handle.options.segments:
            labels, revision = self.translate_codes(
                [x for part in parts for x in locate_records(part[0], part[2])]
            )
        return ReplicationBatch(
            parts, kept, labels, revision, self._source.handle.definition.created_us, entered_periods
        )

    def _select_expired(self, names: Collection[str]) -> set[str]:
        handle, periods = self._target.handle, [name for name in names if name != ASSIGNMENTS_PERIOD]
        expired = {name for name in periods if not handle.calendar.has_period(name)}
        ended = [
            name
            for name in periods
            if name not in expired and handle.calendar.has_ended(name, handle.get_time_us())
        ]
        if ended and handle.options.retain is not None:
            newest_first = sorted(ended, key=handle.calendar.get_sort_key, reverse=True)
            expired.update(
                self._target.run(retention.read_ended_periods(handle)).select_too_old(newest_first)
            )
        return expired

    def translate_codes(self, locations: Sequence[tuple[list[Any], int]]) -> tuple[dict[bytes, bytes], bytes]:
        """Replace the segment codes of the records at `locations` with the target's.

        Return the segment of each label in them, and the target's revision under which those are valid.
        """
        source, target = self._source.handle, self._target.handle
        source_codes = [get_segment_codes(row[index]) for row, index in locations]
        labels = self._source.run(segment_values.resolve_codes(source, source_codes))
        all_labels = sorted(set().union(*labels.values()))
        reservation = Reservation(target, is_replicated=True)
        self._target.run(reservation.reserve_codes(all_labels))
        if reservation.refused:
            dimension, value = decode_label(min(reservation.refused))
            raise Conflict(
                f"board {target.name!r} in region {self._target.region!r} has no code left for value "
                f"{value!r} of dimension {dimension!r}. Move players out of other values there"
            )
        segments = {label: reservation.segment_by_label[label] for label in all_labels}
        target_codes = {
            codes: _join_codes(map(segments.__getitem__, group)) for codes, group in labels.items()
        }
        for (row, index), codes in zip(locations, source_codes, strict=True):
            if source.options.segments != target.options.segments:
                row[index] = reorder_times(source.definition, row[index], target.options.segments)
            if target_codes[codes] != codes:
                row[index] = replace_segment_codes(row[index], target_codes[codes])
        return segments, reservation.revision


def _join_codes(segments: Iterable[bytes]) -> bytes:
    by_dimension = {segment[0]: segment[1:] for segment in segments}
    return b"".join(by_dimension.get(n, NO_CODE) for n in range(max(by_dimension, default=-1) + 1))
