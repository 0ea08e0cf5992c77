"""The records that one step of a scan returns, and their conversion to Python values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cutline.model.results import Entry
from cutline.model.values import Score, to_datetime
from cutline.storage.codec.assignment_times import NEVER, AssignmentTimes
from cutline.storage.codec.page_columns import RecordColumns
from cutline.storage.codec.records import TIMESTAMP_BIAS
from cutline.storage.codec.segment_codes import decode_label
from cutline.storage.codec.values import compute_digests, pack_tiebreak
from cutline.storage.definition import BoardDefinition
from cutline.storage.period_state import PeriodState


def encode_segment(dimension_index: int, code: int) -> bytes:
    return bytes([dimension_index]) + code.to_bytes(2)


def list_segments(columns: RecordColumns) -> set[bytes]:
    """Return the segments that have a player in `columns`."""
    return {
        encode_segment(index, code)
        for index, codes in enumerate(columns.codes.T)
        for code in np.unique(codes[codes > 0]).tolist()
    }


def list_scores(values: NDArray[np.float64]) -> list[Score]:
    """Return `values` as Python numbers, with an `int` for each whole one."""
    integers = values.astype(np.int64)
    is_whole = integers == values
    scores: list[Score] = (
        integers if is_whole.all() else np.where(is_whole, integers.astype(object), values.astype(object))
    ).tolist()
    return scores


def list_datetimes(timestamps_us: NDArray[Any]) -> list[datetime]:
    return list(map(to_datetime, timestamps_us.view(np.int64).tolist()))


def iter_segment_values(values: Mapping[str, Sequence[str | None]]) -> Iterable[dict[str, str] | None]:
    """Convert one column per dimension into one mapping per row, or None for a row without values."""
    if not values:
        return repeat(None)
    return (
        {name: value for name, value in zip(values, row, strict=True) if value is not None} or None
        for row in zip(*values.values(), strict=True)
    )


@dataclass(frozen=True, slots=True)
class RecordBatch:
    definition: BoardDefinition
    #: The shard's state at the instant at which the pages were read.
    state: PeriodState
    #: The position in hash space at which the shard's scan continues.
    cursor: int
    #: The number of records scanned, including those above the scan's `max_sort_value`.
    scanned_count: int
    columns: RecordColumns
    #: The label of each segment that has a player in `columns`.
    labels: Mapping[bytes, bytes]

    def list_players(self) -> list[str]:
        players: list[str] = self.columns.ids.unpack_players().tolist()
        return players

    def build_segment_values(self) -> dict[str, Any]:
        """Return for each dimension an object array of the players' values, with None for no value."""
        values_by_dimension = {}
        for index, name in enumerate(self.definition.options.segments):
            codes, rows = np.unique(self.columns.codes[:, index], return_inverse=True)
            labels = [code and self.labels[encode_segment(index, code)] for code in codes.tolist()]
            values = [decode_label(label)[1] if label else None for label in labels]
            values_by_dimension[name] = np.array(values, object)[rows]
        return values_by_dimension

    def list_assignment_times(self) -> list[AssignmentTimes]:
        names = self.definition.options.segments
        return [
            {name: int(time) for name, time in zip(names, times, strict=True) if time > NEVER}
            for times in self.columns.assignment_times.tolist()
        ]

    def build_entries(self) -> list[Entry]:
        options, columns = self.definition.options, self.columns
        rows = zip(
            self.list_players(),
            list_scores(columns.sort_values * options.sign),
            list_datetimes(columns.timestamps_us) if options.has_timestamps else repeat(None),
            list_scores(columns.tiebreaks * options.tiebreak_sign) if options.tiebreak else repeat(None),
            iter_segment_values(self.build_segment_values()),
            strict=False,
        )
        return [Entry(*row[:4], segments=row[4]) for row in rows]

    def build_tie_keys(self) -> NDArray[np.int64]:
        """Return the numbers that order players of equal score and second metric, before their ids do."""
        ties, columns = self.definition.options.ties, self.columns
        if ties == "random":
            digests = compute_digests(columns.ids.unpack_encoded_ids())
            return np.frombuffer(b"".join(digests), ">u4")[4::5].astype(np.int64)
        return columns.timestamps_us * {"first": 1, "last": -1, "shared": 0}[ties]

    def build_members(self) -> list[bytes]:
        """Return each player's member in a sorted set, as lua/lib/member.lua builds it."""
        options, columns = self.definition.options, self.columns
        parts: list[Iterable[bytes]] = []
        if options.tiebreak:
            parts.append(pack_tiebreak(value, 1) for value in columns.tiebreaks.tolist())
        if options.ties == "random":
            parts.append(b"%08x" % key for key in self.build_tie_keys().tolist())
        elif options.ties != "shared":
            parts.append((TIMESTAMP_BIAS + key).to_bytes(7) for key in self.build_tie_keys().tolist())
        return list(map(b"".join, zip(*parts, columns.ids.unpack_encoded_ids(), strict=True)))
