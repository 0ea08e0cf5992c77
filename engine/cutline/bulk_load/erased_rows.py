"""Keeps the rows of erased players out of an import.

Such a row keeps its position in the job's order, because a checkpoint counts positions and an erasure can
happen between two runs of a job. It is sent with an empty id, which lua/write/write_rows.lua skips.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from cutline.bulk_load.load_order import OrderedRows
from cutline.formats.staged_table import Staged
from cutline.model.keywords import format_keyword
from cutline.storage.codec.codec_sql import ENCODED_ID_SQL
from cutline_base.tables import format_count


class ErasedRows:
    """The rows of erased players that have no event time, or one that is not after the erasure."""

    def __init__(self, staged: Staged, erasures: Mapping[bytes, float], *, is_included: bool) -> None:
        """`erasures` maps the digest of each erased encoded id to the time of the erasure.

        `row_count` is the number of rows that are left out, which is 0 with `is_included`.
        """
        self._sql, self._is_timed = staged.space.sql, staged.timed
        self.row_count = self._found_count = 0
        if not erasures:
            return
        # One string is bound many times faster than a list.
        self._sql.execute(
            "CREATE TABLE erased_players AS SELECT DISTINCT player, encoded_id, erased_us FROM "
            f"(SELECT player, {ENCODED_ID_SQL} AS encoded_id FROM staged) JOIN (SELECT "
            "unnest(string_split($1, ' ')) AS digest, unnest(string_split($2, ' '))::DOUBLE AS erased_us) "
            "ON sha1(encoded_id) = digest",
            [" ".join(map(bytes.hex, erasures)), " ".join(map(repr, erasures.values()))],
        )
        self._found_count = self._count_staged_rows()
        self.row_count = 0 if is_included else self._found_count

    def _count_staged_rows(self) -> int:
        query = "SELECT count(*) FROM staged JOIN erased_players USING (player)"
        ((count,),) = self._sql.execute(f"{query} WHERE time_us IS NULL OR time_us <= erased_us").fetchall()
        return int(count)

    def describe_earlier_rows(self) -> list[str]:
        """Return a note on the included rows that are not among the new rows in the view `staged`."""
        if self.row_count == self._found_count:
            return []
        if not (earlier_count := self._found_count - self._count_staged_rows()):
            return []
        return [
            f"{format_keyword('include_erased', True)} does not repeat an earlier import, which had "
            f"{format_count(earlier_count, 'row')} of erased players. If the board lacks them, select those "
            f"players with {format_keyword('where')} and also pass {format_keyword('again', True)}"
        ]

    def blank_rows(self, ordered: OrderedRows, positions: Sequence[int], *, is_merged: bool) -> int:
        """Clear the id and segment values of the erased rows.

        Return their file row count past `positions`.
        """
        if not self.row_count:
            return 0
        assignments = ", ".join(["encoded_id = ''::BLOB", *(f"{role} = 0" for role in ordered.labels)])
        self._sql.execute(
            f"UPDATE ordered SET {assignments} FROM erased_players "
            "WHERE ordered.encoded_id = erased_players.encoded_id"
            + " AND timestamp_us <= erased_us"
            * self._is_timed
        )
        starts = [
            sum(pair) for pair in zip(accumulate(ordered.row_counts, initial=0), positions, strict=False)
        ]
        ((count,),) = self._sql.execute(
            f"SELECT coalesce(sum({'weight' if is_merged else 1}), 0) FROM ordered "
            f"WHERE encoded_id = ''::BLOB AND rowid >= {starts}[shard + 1]"
        ).fetchall()
        return int(count)
