"""Consecutive rows of an export as numpy columns, with their ranks, and their conversion to standings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, repeat
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import force_setattr

from cutline.model.options import Options
from cutline.model.results import Standing
from cutline.ops.core.handle import BoardHandle
from cutline.ops.read.record_batch import RecordBatch, iter_segment_values, list_datetimes, list_scores
from cutline.ops.transfer.rank_sorter import ColumnBlock, RankSorter, concatenate_blocks
from cutline.storage.codec.assignment_times import get_time_column
from cutline.storage.codec.records import TIMESTAMP_BIAS
from cutline.storage.codec.segment_codes import Labels, decode_labels
from cutline.storage.codec.values import decode_ids, unpack_tiebreak
from cutline.storage.rank_counts import SortKey
from cutline.transport.effects import Emit, RunInThread, StreamOp
from cutline_sketches.badges import BadgeThresholds


class ExportScope(NamedTuple):
    """The values that all rows of an export share."""

    options: Options
    period: str
    segment: str | None
    total: int

    @classmethod
    def from_handle(cls, handle: BoardHandle, period: str, total: int) -> Self:
        return cls(handle.options, period, handle.segment and handle.segment[1], total)


@dataclass(frozen=True, slots=True)
class ExportBlock:
    scope: ExportScope
    #: The columns of an exported file, by name.
    columns: ColumnBlock

    @property
    def row_count(self) -> int:
        return len(self.columns["rank"])

    def slice_rows(self, start: int, stop: int) -> Self:
        return type(self)(self.scope, {name: column[start:stop] for name, column in self.columns.items()})

    def split_rows(self, row_count: int) -> Iterator[Self]:
        """Yield consecutive blocks of up to `row_count` rows."""
        return (self.slice_rows(start, start + row_count) for start in range(0, self.row_count, row_count))

    def append_blocks(self, blocks: Sequence[Self]) -> Self:
        return type(self)(self.scope, concatenate_blocks([block.columns for block in (self, *blocks)]))

    def _add_badges(self) -> ColumnBlock:
        """Return the columns of an export's table, which has the badge after the first four."""
        thresholds = BadgeThresholds(self.scope.options.badges)
        indexes = np.searchsorted(thresholds.thresholds, self.columns["top_percent"])
        badges = np.array([*thresholds.labels, None], object)[indexes]
        return dict(islice(self.columns.items(), 4)) | {"badge": badges} | self.columns

    def build_frame_columns(self) -> dict[str, Any]:
        """Return the table as arrays, except for text. Scores are integers if all of them are whole."""
        columns = self._add_badges()
        for name in columns.keys() & {"score", "tiebreak"}:
            if not (columns[name] % 1).any():
                columns[name] = columns[name].astype(np.int64)
        return {
            name: column.tolist() if column.dtype == object else column for name, column in columns.items()
        }

    def build_table(self) -> dict[str, list[Any]]:
        """Return the table as lists of Python values."""
        converters: dict[str, Callable[[Any], list[Any]]] = {
            "score": list_scores,
            "tiebreak": list_scores,
            "reached": list_datetimes,
        }
        return {
            name: converters.get(name, np.ndarray.tolist)(column)
            for name, column in self._add_badges().items()
        }

    def build_standings(self) -> list[Standing]:
        table, (options, period, segment, total) = self.build_table(), self.scope
        ranks, percents = table["rank"], table["top_percent"]
        fields: list[Iterable[Any]] = [
            *(table["player"], table["score"], repeat(total)),
            *(ranks, repeat(True), ranks, ranks),
            *(percents, percents, percents, [100 - percent for percent in percents]),
            *(table["badge"], repeat(period), table.get("tiebreak", repeat(None))),
        ]
        standings = list(map(Standing, *fields, strict=False))
        optional_fields: dict[str, Iterable[Any]] = {"reached": table.get("reached", ())}
        if options.segments:
            optional_fields["segment"] = repeat(segment)
            optional_fields["segment_values"] = iter_segment_values(
                {name: table[name] for name in options.segments}
            )
        for name, values in optional_fields.items():
            for standing, value in zip(standings, values, strict=False):
                force_setattr(standing, name, value)
        return standings


def convert_batch(batch: RecordBatch, *, with_times: bool) -> ColumnBlock:
    """Return the sorter's columns for scanned records."""
    options, columns = batch.definition.options, batch.columns
    block = {
        "sort_value": columns.sort_values,
        # Ids are ordered by their encoded form, in which a bare UUID starts with a marker above all text.
        "tie_key": batch.build_tie_keys() << 8 | columns.ids.get_uuid_markers(),
        "player": columns.ids.unpack_players(),
    }
    if options.tiebreak:
        block["tiebreak"] = columns.tiebreaks
    if options.has_timestamps:
        block["timestamp_us"] = columns.timestamps_us
    for index, values in enumerate(batch.build_segment_values().values()):
        block[f"value_{index}"] = values
        if with_times:
            block[f"time_{index}"] = columns.assignment_times[:, index]
    return block


def convert_tier_rows(handle: BoardHandle, keys: Sequence[SortKey], labels: Sequence[Labels]) -> ColumnBlock:
    """Return the sorter's columns for rows of the exact tier, which are already in order."""
    options, prefix_bytes, members = handle.options, handle.prefix_bytes, [member for _, member in keys]
    block: ColumnBlock = {
        "sort_value": np.array([sort_value for sort_value, _ in keys], np.float64),
        "tie_key": np.arange(len(keys)),
        "player": np.array(decode_ids([member[prefix_bytes:] for member in members]), object),
    }
    if options.tiebreak:
        block["tiebreak"] = np.array([unpack_tiebreak(member, 1) for member in members], np.float64)
    if options.has_timestamps:
        biased = np.array(
            [int.from_bytes(member[prefix_bytes - 7 : prefix_bytes]) for member in members], int
        )
        block["timestamp_us"] = (biased - TIMESTAMP_BIAS) * (1 if options.ties == "first" else -1)
    values = list(map(decode_labels, labels)) if options.segments else []
    for index, name in enumerate(options.segments):
        block[f"value_{index}"] = np.array([each.get(name) for each in values], object)
    return block


def stream_blocks(
    scope: ExportScope, sorter: RankSorter, rank_limit: int, ties: str | None
) -> StreamOp[ExportBlock]:
    """Sort and rank the rows of `sorter`, and emit those that `rank_limit` and `ties` select.

    At least one block is emitted, even if it has no rows.
    """
    options, total = scope.options, scope.total
    yield RunInThread(sorter.sort_rows)
    rank_keys = ["sort_value", *["tiebreak"] * bool(options.tiebreak)]
    # A tie can span blocks, so these describe the last row of the previous block.
    last_row: ColumnBlock = dict.fromkeys(rank_keys, np.nan)
    last_tie_start = last_tie_end = last_rank = 0
    for start in range(0, max(1, sorter.row_count), sorter.rows_per_block):
        rows = yield RunInThread(partial(sorter.read_rows, start, start + sorter.rows_per_block))
        sort_values = rows["sort_value"]
        indexes = np.arange(start, start + len(sort_values))
        is_new = [rows[name] != np.append(last_row[name], rows[name])[:-1] for name in rank_keys]
        tie_starts = np.maximum.accumulate(np.where(is_new[0], indexes, last_tie_start))
        ranks = indexes + 1
        if options.ties == "shared":
            ranks = np.maximum.accumulate(np.where(np.any(is_new, axis=0), ranks, last_rank))
        if is_new[0].any():
            last_tie_end = yield RunInThread(partial(sorter.find_tie_end, int(indexes[-1]), sort_values[-1]))
        tie_ends = np.append(indexes[is_new[0]], last_tie_end)[is_new[0].cumsum()]
        required_rank = {None: ranks, "include": tie_starts + 1, "exclude": tie_ends}[ties]
        count = int(required_rank.searchsorted(rank_limit, "right"))
        columns = _build_columns(options, rows, ranks, 100 * tie_ends / max(1, total))
        yield Emit([ExportBlock(scope, columns).slice_rows(0, count)])
        if count < sorter.rows_per_block:
            return
        last_row = {name: rows[name][-1] for name in rank_keys}
        last_tie_start, last_rank = int(tie_starts[-1]), int(ranks[-1])


def _build_columns(options: Options, rows: ColumnBlock, ranks: Any, top_percents: Any) -> ColumnBlock:
    # Adding 0.0 converts a negative zero.
    scores = rows["sort_value"] * options.sign + 0.0
    columns = {"rank": ranks, "player": rows["player"], "score": scores, "top_percent": top_percents}
    if options.tiebreak:
        columns["tiebreak"] = rows["tiebreak"] * options.tiebreak_sign + 0.0
    if options.has_timestamps:
        columns["reached"] = rows["timestamp_us"].view("datetime64[us]")
    for index, name in enumerate(options.segments):
        columns[name] = rows[f"value_{index}"]
        if (times := rows.get(f"time_{index}")) is not None:
            # DuckDB reads NaN as NULL.
            columns[get_time_column(name)] = np.where(np.isfinite(times), times, np.nan)
    return columns
