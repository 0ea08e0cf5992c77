"""Converts staged rows to their stored form, and sorts them into the order that Redis loads fastest.

The order depends only on the rows, the plan and immutable options, because a checkpoint is a position in it.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, zip_longest
from typing import Any

import nanoarrow
import numpy as np

from cutline.bulk_load.aggregation import build_last_values_relation, build_merged_relation
from cutline.formats.staged_table import Staged
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.import_jobs import ImportPlan
from cutline.storage.codec.assignment_times import NEVER
from cutline.storage.codec.byte_columns import ByteColumn
from cutline.storage.codec.codec_numpy import ColumnBlock
from cutline.storage.codec.codec_sql import ENCODED_ID_SQL
from cutline.storage.codec.segment_codes import encode_label
from cutline.storage.codec.values import pack_tiebreak
from cutline.storage.keys import HASH_SPACE
from cutline.storage.rows import WriteRows

_DAY_US = 86_400_000_000
#: A query takes a millisecond, however small. The last limit is for all shards together.
_MIN_ROWS_PER_FETCH, _MAX_ROWS_PER_FETCH, _MAX_BUFFERED_ROWS = 500, 60_000, 200_000
_ROWS_PER_ROUND = 2048
#: Selecting the shards' best players takes memory that DuckDB cannot spill to disk.
_MAX_TOP_ROWS = 500_000
#: By the option `ties`, the order of lua/lib/member.lua.
_TIE_ORDER_SQL = {
    "first": "timestamp_us, encoded_id",
    "last": "timestamp_us DESC, encoded_id",
    "random": "right(digest, 8), encoded_id",
    "shared": "encoded_id",
}


def count_top_rows(handle: BoardHandle, row_count: int) -> int:
    """Return how many of each shard's best players a direct load sends first, or 0 if too many."""
    # One more than the tier's capacity, so that these rows alone determine the admission cutoff.
    top_count = int(min(handle.definition.get_tier_limits()[1] + 1, row_count))
    return top_count if top_count == row_count or top_count * len(handle.shards) <= _MAX_TOP_ROWS else 0


class OrderedRows:
    """A file's rows by shard and then by hash, so that each call writes a few whole pages.

    One player's rows keep their order: by time if they have one, else as in the file. `times_query` selects
    `player` and, as `ROLE_us`, when each of their segment values was assigned.
    """

    def __init__(
        self, staged: Staged, handle: BoardHandle, plan: ImportPlan, times_query: str | None = None
    ) -> None:
        self._staged, self._handle, self._sql = staged, handle, staged.space.sql
        self._merged = plan.order == "players"
        self._plan = plan
        if self._merged:
            self._source = build_merged_relation(staged, handle)
        else:
            # A row with an event time assigns its own values, in its own periods.
            self._source = "staged" if staged.timed else build_last_values_relation(staged)
        self._has_times = bool(staged.dimensions) and bool(
            times_query or (staged.timed and self._source == "merged")
        )
        columns = ["shard", "encoded_id", "hash", "sort_value", "timestamp_us"]
        columns += ["tiebreak"] * bool(handle.tiebreak_sign) + ["weight"] * self._merged
        #: By role, a dimension's labels. A row's column has its label's number, from 1, or 0 for none.
        self.labels: dict[str, list[bytes]] = {}
        joins = f" LEFT JOIN ({times_query}) USING (player)" if times_query else ""
        for role, dimension in staged.dimensions.items():
            values = staged.values(role)
            self.labels[role] = [encode_label(dimension, value) for value in values]
            self._sql.execute(
                f"CREATE OR REPLACE TABLE labels_{role} AS "
                f"SELECT unnest($1::VARCHAR[]) AS {role}, unnest(range(1, {len(values) + 1})) AS number",
                [values],
            )
            columns.append(f"coalesce(labels_{role}.number, 0)::SMALLINT AS {role}")
            columns += [f"coalesce({role}_us::DOUBLE, '-inf'::DOUBLE) AS {role}_us"] * self._has_times
            joins += f" LEFT JOIN labels_{role} USING ({role})"
        # The shard and the top-row flag fit in the bits above the hash, and one key sorts faster than three.
        key = f"hash + shard * {2 * HASH_SPACE}"
        if self._merged and plan.top_count < staged.rows:
            self._select_top_rows(plan.top_count)
            keys = [f"{key} + CASE WHEN row IN (FROM top_rows) THEN 0 ELSE {HASH_SPACE} END"]
        elif plan.order == "days":
            keys = ["shard", f"time_us // {_DAY_US}", "hash", "time_us"]
        else:
            keys = [key] + ["time_us"] * staged.timed
        self._sql.execute(
            f"CREATE OR REPLACE TABLE ordered AS SELECT {', '.join(columns)} FROM "
            f"{self._build_encoded_relation(self._source)}{joins} ORDER BY {', '.join(keys)}, row"
        )
        counts = dict(self._sql.execute("SELECT shard, count(*) FROM ordered GROUP BY shard").fetchall())
        #: The number of rows of each shard.
        self.row_counts: list[int] = [counts.get(index, 0) for index in range(len(handle.shards))]
        self._starts = [0, *accumulate(self.row_counts)]

    def _build_encoded_relation(self, source: str) -> str:
        """Return SQL for the rows of `source`, with columns for their stored forms."""
        handle, staged, plan = self._handle, self._staged, self._plan
        shard = f"('0x' || digest[17:24])::BIGINT % {len(handle.shards)}" if handle.sharded else "0"
        # An export lists the winner of a tie first, so with ties="last" it needs the latest timestamp.
        is_reversed = handle.options.ties == "last" and staged.is_export
        offset_sql = f"{staged.row_span - 1} - row" if is_reversed else "row"
        timestamp_sql = "time_us" if staged.timed else f"{plan.first_timestamp_us} + {offset_sql}"
        return (
            f"(SELECT *, ({shard})::SMALLINT AS shard, {timestamp_sql} AS timestamp_us, "
            f"('0x' || left(digest, 13))::BIGINT AS hash, score * {handle.sign} AS sort_value "
            f"FROM (SELECT *, sha1(encoded_id) AS digest "
            f"FROM (SELECT *, {ENCODED_ID_SQL} AS encoded_id FROM {source})))"
        )

    def _select_top_rows(self, count: int) -> None:
        """Create the table `top_rows` with each shard's best rows, in the exact tier's order."""
        handle, shards = self._handle, len(self._handle.shards)
        tiebreak = f"tiebreak * {handle.tiebreak_sign}, " if handle.tiebreak_sign else ""
        ties = _TIE_ORDER_SQL[handle.options.ties]
        # Timestamps from row numbers are distinct, so the ids need not be encoded.
        ties = (
            ties.removesuffix(", encoded_id") if "timestamp_us" in ties and not self._staged.timed else ties
        )
        order = f"ORDER BY sort_value, {tiebreak}{ties}"
        best = f"SELECT row FROM {self._build_encoded_relation(self._source)} {order} LIMIT "
        if shards == 1:
            self._sql.execute(f"CREATE OR REPLACE TABLE top_rows AS {best}{count}")
            return
        # They are nearly always among the best of all shards, which are far cheaper to find.
        best += str(shards * (2 * count + 50))
        for candidates in (f"(FROM {self._source} WHERE row IN ({best}))", self._source):
            self._sql.execute(
                "CREATE OR REPLACE TABLE top_rows AS "
                f"SELECT row FROM {self._build_encoded_relation(candidates)} "
                f"QUALIFY row_number() OVER (PARTITION BY shard {order}) <= {count}"
            )
            if self._staged.space.fetch_one("SELECT count(*) FROM top_rows") == (count * shards,):
                return

    def estimate_distinct_players(self) -> int:
        """Estimate the number of players from a sample of about 200,000 rows, selected by hash."""
        stride = 1 + self._staged.rows // 200_000
        query = f"SELECT count(DISTINCT hash) FROM ordered WHERE hash % {stride} = 0"
        return min(sum(self.row_counts), stride * int(self._staged.space.fetch_one(query)[0]))

    def count_file_rows(self, positions: Sequence[int]) -> int:
        """Return the number of the file's rows that precede the checkpoints `positions`."""
        if not self._merged or not any(positions):
            return sum(positions)
        end_rowids = [start + position for start, position in zip(self._starts, positions, strict=False)]
        return int(
            self._staged.space.fetch_one(
                f"SELECT sum(weight) FROM ordered WHERE rowid < {end_rowids}[shard + 1]"
            )[0]
        )

    def iter_blocks(self, shard: int, start: int, end: int) -> Iterator[ColumnBlock]:
        """Yield the rows of `shard` from position `start` up to `end`."""
        size = max(_MIN_ROWS_PER_FETCH, min(_MAX_ROWS_PER_FETCH, _MAX_BUFFERED_ROWS // len(self.row_counts)))
        base = self._starts[shard]
        end = base + min(end, self.row_counts[shard])
        for first in range(base + start, end, size):
            query = f"FROM ordered WHERE rowid >= {first} AND rowid < {min(first + size, end)}"
            block: ColumnBlock = self._sql.execute(f"SELECT * EXCLUDE (encoded_id) {query}").fetchnumpy()
            block["encoded_id"] = self._fetch_byte_column(f"SELECT encoded_id {query}")
            # This turns -0.0 into 0.
            block["sort_value"] = block["sort_value"] + 0.0
            if self._has_times:
                block["assignment_times"] = self._collect_times(block)
            yield block

    def _fetch_byte_column(self, query: str) -> ByteColumn:
        """Return the one BLOB column of `query`. Its Arrow form needs no Python object for each row."""
        chunks = []
        for batch in nanoarrow.c_array_stream(self._sql.sql(query)):
            _validity, offsets_buffer, data = batch.child(0).view().buffers
            offsets = np.frombuffer(offsets_buffer, np.int32).astype(np.int64)
            chunks.append(ByteColumn(np.frombuffer(data, np.uint8).copy(), offsets[:-1], np.diff(offsets)))
        return ByteColumn.concatenate(chunks)

    def _collect_times(self, block: ColumnBlock) -> Any:
        """Return the assignment times, with a row for each player and a column for each dimension."""
        dimensions = self._handle.options.segments
        times = np.full((len(block["sort_value"]), len(dimensions)), NEVER)
        for role, dimension in self._staged.dimensions.items():
            times[:, dimensions.index(dimension)] = block[f"{role}_us"]
        return times

    def iter_shard_rows(self, shard: int, start: int, end: int) -> Iterator[WriteRows]:
        """Yield the rows of `iter_blocks` in the form of the ordinary write path."""
        handle = self._handle
        for block in self.iter_blocks(shard, start, end):
            rows = WriteRows(
                encoded_ids=block["encoded_id"].to_list(),
                hashes=block["hash"].tolist(),
                sort_values=block["sort_value"].tolist(),
                timestamps_us=block["timestamp_us"].tolist(),
            )
            if self._staged.timed:
                rows.columns["times"] = rows.columns["timestamps_us"].copy()
            if sign := handle.tiebreak_sign:
                rows.columns["tiebreaks"] = [pack_tiebreak(x, sign) for x in block["tiebreak"].tolist()]
            if self.labels:
                columns = [
                    map([b"", *labels].__getitem__, block[role].tolist())
                    for role, labels in self.labels.items()
                ]
                rows.columns["segments"] = [tuple(filter(None, row)) for row in zip(*columns, strict=True)]
            if self._has_times:
                rows.columns["assignment_times"] = block["assignment_times"].tolist()
            if handle.sharded:
                rows.columns["shards"] = [shard] * len(rows)
            yield rows

    def iter_interleaved_rows(self, positions: Sequence[int]) -> Iterator[WriteRows]:
        """Yield the rows after the checkpoints `positions`, round-robin so that every shard has work."""
        chunk_size = max(32, _ROWS_PER_ROUND // len(self.row_counts))

        def iter_chunks(shard: int) -> Iterator[WriteRows]:
            for rows in self.iter_shard_rows(shard, positions[shard], self.row_counts[shard]):
                yield from (rows[start : start + chunk_size] for start in range(0, len(rows), chunk_size))

        for chunks in zip_longest(*map(iter_chunks, range(len(self.row_counts)))):
            yield from filter(None, chunks)
