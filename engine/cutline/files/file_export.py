"""Writes a board to a file, in exact order."""

from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from operator import attrgetter
from typing import Literal

from cutline.client.backend import get_backend
from cutline.client.blocking.database import Board
from cutline.formats.columns import EXPORT_COLUMNS
from cutline.formats.writers import RowIterable, resolve_format, write_parquet_blocks, write_rows
from cutline.model.options import Options
from cutline.model.results import Standing
from cutline.ops.transfer.export import export_blocks
from cutline_base.target import OutputTarget

_ROWS_PER_CHUNK = 10_000


def get_export_columns(options: Options) -> dict[str, str]:
    """Return the name and the kind of each column."""
    columns = dict(zip(EXPORT_COLUMNS, ("int", "text", "float", "float"), strict=True))
    if options.tiebreak:
        columns["tiebreak"] = "float"
    if options.has_timestamps:
        columns["reached"] = "time"
    return columns | dict.fromkeys(options.segments, "text")


def to_export_rows(options: Options, standings: Iterable[Standing]) -> RowIterable:
    names = options.segments
    get_values = attrgetter(*(name for name in get_export_columns(options) if name not in names))
    if names:
        return ((*get_values(x), *map((x.segment_values or {}).get, names)) for x in standings)
    return map(get_values, standings)


def export_file(
    board: Board,
    target: OutputTarget,
    *,
    format: str | None = None,
    top_percent: float | None = None,
    ties: Literal["include", "exclude"] | None = None,
) -> int:
    """Write every player, or the best `top_percent`, to a path or a binary stream. Return the count."""
    driver, view, _ = get_backend(board)
    with closing(driver.stream(export_blocks(view, top_percent=top_percent, ties=ties))) as later_blocks:
        # The first block has the options, with any dimension that this client did not know yet.
        first_block = next(later_blocks)
        columns, blocks = get_export_columns(first_block.scope.options), chain([first_block], later_blocks)
        if resolve_format(target, format) == "parquet":
            return write_parquet_blocks(target, columns, (block.columns for block in blocks))
        tables = (chunk.build_table() for block in blocks for chunk in block.split_rows(_ROWS_PER_CHUNK))
        rows = chain.from_iterable(zip(*map(table.__getitem__, columns), strict=True) for table in tables)
        return write_rows(target, columns, rows, format)
