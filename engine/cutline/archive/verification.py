"""Compares a Parquet file with the period that it was made from, in bounded memory."""

from collections.abc import Iterable
from itertools import repeat
from pathlib import Path
from typing import Any

import msgpack

from cutline.formats.workspace import Workspace, quote_identifier, quote_path
from cutline.model.options import Options
from cutline.ops.core.handle import BoardView
from cutline.ops.read.record_scan import RecordScanner
from cutline.transport.effects import Op


def _hash_rows(rows: Iterable[tuple[Any, ...]]) -> int:
    """Return a checksum that ignores the order of `rows`. It is comparable only within one process."""
    return sum(map(hash, map(msgpack.Packer().pack, rows)))


def compute_file_checksum(workspace: Workspace, file: Path, options: Options) -> int:
    timestamp_sql = "epoch_us(reached)" if options.has_timestamps else "false"
    tiebreak = "tiebreak + 0" if options.tiebreak else "NULL"
    values = "".join(f", {quote_identifier(name)}" for name in options.segments)
    rows = workspace.sql.execute(
        f"SELECT player, score + 0, {timestamp_sql}, {tiebreak}{values} "
        f"FROM read_parquet({quote_path(file)}, hive_partitioning = false)"
    )
    total = 0
    while batch := rows.fetchmany(10_000):
        total += _hash_rows(batch)
    return total


def compute_period_checksum(view: BoardView) -> Op[int]:
    options, total = view.handle.options, 0
    scanner = yield from RecordScanner.for_period(view.handle, view.get_read_period())
    while batch := (yield from scanner.read_next_pages()):
        columns = batch.columns
        rows = zip(
            batch.list_players(),
            (columns.sort_values * options.sign + 0.0).tolist(),
            columns.timestamps_us.tolist() if options.has_timestamps else repeat(False),
            (columns.tiebreaks * options.tiebreak_sign + 0.0).tolist() if options.tiebreak else repeat(None),
            *batch.build_segment_values().values(),
            strict=False,
        )
        total += _hash_rows(rows)
    return total
