"""Computes a board's final state from the changes in its journal."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import msgspec

from cutline.bulk_load.parquet_load import restore_assignments_file, restore_period_file
from cutline.formats.writers import write_parquet
from cutline.journal.journal_store import BoardHistory, JournalStore, unescape_player
from cutline.journal.sql import SqlRow
from cutline.model.values import to_datetime
from cutline.ops.admin.erasure_log import ErasureTimes
from cutline.ops.transfer.restore import RestorePeriod, RestoreSource
from cutline.storage.codec.assignment_times import get_time_column
from cutline.storage.codec.values import compute_digest, encode_id
from cutline.storage.definition import BoardDefinition
from cutline.storage.keys import ASSIGNMENTS_PERIOD

_COLUMNS = {"player": "text", "score": "float", "tiebreak": "float", "reached": "time"}


def build_final_state(
    store: JournalStore, history: BoardHistory, directory: Path, erased: ErasureTimes, read_us: int
) -> tuple[RestoreSource, list[str]]:
    """Write each period's players to a file in `directory`, and return the periods and the bans.

    A score that is older than its player's erasure is omitted, even if the journal lacks that erasure.
    """
    sql, dimensions = store.sql, history.definition.options.segments
    from_clause = f"FROM cutline_changes WHERE board = {history.key}"
    # Shards drop a period one by one, so each has its own last "expire".
    sql.execute(
        "CREATE TEMPORARY TABLE cutline_expired AS SELECT period, shard, max(number) AS number "
        f"{from_clause} AND player = '' AND kind = 'expire' GROUP BY period, shard"
    )
    sql.execute("CREATE INDEX cutline_expired_by_period ON cutline_expired (period, shard)")
    unexpired = (
        "NOT EXISTS (SELECT 1 FROM cutline_expired AS e WHERE e.period = cutline_changes.period "
        "AND e.shard = cutline_changes.shard AND e.number > cutline_changes.number)"
    )
    last_transitions = (
        f"SELECT max(number) {from_clause} AND player = '' "
        "AND kind IN ('close', 'reopen') GROUP BY period, shard"
    )
    query = (
        f"SELECT DISTINCT period {from_clause} AND kind = 'close' "
        f"AND number IN ({last_transitions}) AND {unexpired}"
    )
    closed = {period for (period,) in sql.fetch_all(query)}
    rows = sql.stream(
        f"SELECT period, player, score, tiebreak, reached_us, recorded_ms, {store.segments_sql}, "
        f"{store.segment_times_sql} {from_clause} "
        "AND kind IN ('score', 'copy', 'move', 'confirm', 'ban') "
        f"AND number IN (SELECT max(number) {from_clause} GROUP BY period, player) "
        f"AND {unexpired} ORDER BY period"
    )
    saved, bans, load_assignments = [], [], None
    for index, (period, group) in enumerate(groupby(rows, itemgetter(0))):
        if not period:
            bans = [unescape_player(row[1]) for row in group]
            continue
        file = directory / f"{index}.parquet"
        columns = _COLUMNS | dict.fromkeys(dimensions, "text")
        columns |= dict.fromkeys(map(get_time_column, dimensions), "int")
        players = write_parquet(file, columns, _iter_unerased_rows(group, erased, history.definition))
        if period == ASSIGNMENTS_PERIOD:
            load_assignments = partial(restore_assignments_file, file, dimensions)
        else:
            saved.append(
                RestorePeriod(
                    period, players, period in closed, partial(restore_period_file, file, dimensions, {})
                )
            )
    emptied = sorted(closed - {period.name for period in saved})
    sql.execute("DROP TABLE cutline_expired")
    saved += [
        RestorePeriod(name, 0, True, partial(restore_period_file, directory, (), {})) for name in emptied
    ]
    return RestoreSource(saved, read_us, erased, load_assignments), bans


def _iter_unerased_rows(
    rows: Iterator[SqlRow], erased: ErasureTimes, board: BoardDefinition
) -> Iterator[SqlRow]:
    dimensions = board.options.segments
    for period, text, score, tiebreak, reached_us, recorded_ms, segments, segment_times in rows:
        player = unescape_player(text)
        # A score from the same millisecond as the erasure is kept. The order of the journal's entries
        # determines whether it is deleted.
        if not erased or erased.get(compute_digest(encode_id(player)), 0) < 1000 * (recorded_ms + 1):
            values = msgspec.json.decode(segments) if segments else {}
            reached = None if reached_us is None else to_datetime(reached_us)
            # A row of format 2 has no times, like the record that it describes.
            default_times = dict.fromkeys(values, board.created_us if reached_us is None else reached_us)
            default_times = {} if period == ASSIGNMENTS_PERIOD else default_times
            times = msgspec.json.decode(segment_times) if segment_times else default_times
            yield player, score, tiebreak, reached, *map(values.get, dimensions), *map(times.get, dimensions)
