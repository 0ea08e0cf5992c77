"""Sorts players into rank order in bounded memory: with numpy up to a limit, and with DuckDB above it."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from cutline.formats.workspace import Workspace, open_workspace

#: Arrays of equal length, by column name. Text is in object arrays, with None for a missing value.
type ColumnBlock = dict[str, Any]

#: The columns that define the order, from the most significant.
_KEY_COLUMNS = ("sort_value", "tiebreak", "tie_key", "player")
#: The buffer's limit, which is about 1.5 million players with short ids.
_MAX_BUFFERED_BYTES = 320 << 20
#: After the first spill, DuckDB uses memory too, so the buffer is smaller.
_SPILL_BYTES = 32 << 20
#: The approximate peak memory of a row, besides the characters of its id, during the sort and the ranking.
_BYTES_PER_CELL, _BYTES_PER_ROW = 16, 140
#: DuckDB's row group size, so that each read of spilled rows scans one group.
_ROWS_PER_BLOCK = 122_880


def concatenate_blocks(blocks: Sequence[ColumnBlock]) -> ColumnBlock:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _sort_indexes(keys: Sequence[Any]) -> Any:
    """Return the indexes that sort rows by `keys`. Each key is consulted only for the rows still tied."""
    order = keys[0].argsort()
    if len(order) < 2:
        return order
    values = keys[0][order]
    starts_group = np.append(True, values[1:] != values[:-1])
    for key in keys[1:]:
        tied = np.flatnonzero(~(starts_group & np.append(starts_group[1:], True)))
        rows = order[tied]
        values = key[rows]
        if (values == values[:1]).all():
            continue
        if values.dtype == object:
            # Ids are distinct. numpy compares their UTF-8 bytes, as DuckDB and Redis do.
            key_ranks = np.empty(len(rows), np.int64)
            key_ranks[values.astype(np.dtypes.StringDType()).argsort()] = np.arange(len(rows))
        else:
            key_ranks = np.unique(values, return_inverse=True)[1]
        combined = starts_group[tied].cumsum() * len(rows) + key_ranks
        suborder = combined.argsort()
        order[tied], starts_group[tied] = rows[suborder], np.diff(combined[suborder], prepend=-1) != 0
    return order


class RankSorter:
    """Collects blocks of rows, sorts them by those `_KEY_COLUMNS` that they have, and returns ranges of them.

    DuckDB and a temporary directory are used only after `spill_rows`. The methods other than `add_block` can
    be slow, and may be called from any thread, one at a time.
    """

    def __init__(self) -> None:
        self.row_count = self._buffered_bytes = 0
        self._blocks: list[ColumnBlock] = []
        self._sorted: ColumnBlock = {}
        self._workspace: Workspace | None = None
        self._exit_stack = ExitStack()

    @property
    def is_full(self) -> bool:
        return self._buffered_bytes >= (_SPILL_BYTES if self._workspace else _MAX_BUFFERED_BYTES)

    @property
    def rows_per_block(self) -> int:
        """The best number of rows for a call of `read_rows`."""
        return _ROWS_PER_BLOCK if self._workspace else self.row_count + 1

    def add_block(self, block: ColumnBlock) -> None:
        players = block["player"].tolist()
        self._blocks.append(block)
        self.row_count += len(players)
        self._buffered_bytes += len(players) * (_BYTES_PER_ROW + _BYTES_PER_CELL * len(block))
        self._buffered_bytes += sys.getsizeof("".join(players))

    def spill_rows(self) -> None:
        """Move the buffered rows into DuckDB, which spills them to disk when its memory is full."""
        rows = self._take_buffered_rows()
        select_list = ", ".join(
            f"{name}::VARCHAR AS {name}" if column.dtype == object else name for name, column in rows.items()
        )
        statement = "INSERT INTO unsorted" if self._workspace else "CREATE TABLE unsorted AS"
        with self._use_workspace() as workspace:
            workspace.sql.register("buffered", rows)
            workspace.sql.execute(f"{statement} SELECT {select_list} FROM buffered")
            workspace.sql.unregister("buffered")
        self._buffered_bytes = 0

    def sort_rows(self) -> None:
        names = [name for name in _KEY_COLUMNS if name in self._blocks[0]]
        if not self._workspace:
            rows = self._take_buffered_rows()
            order = _sort_indexes([rows[name] for name in names])
            self._sorted = {name: rows.pop(name)[order] for name in list(rows)}
            return
        self.spill_rows()
        with self._use_workspace() as workspace:
            workspace.sql.execute(
                f"CREATE TABLE sorted AS FROM unsorted ORDER BY {', '.join(names)}; DROP TABLE unsorted"
            )

    def read_rows(self, start: int, stop: int) -> ColumnBlock:
        """Return the sorted rows whose indexes are from `start` to before `stop`."""
        if not self._workspace:
            return {name: column[start:stop] for name, column in self._sorted.items()}
        with self._use_workspace() as workspace:
            query = f"FROM sorted WHERE rowid >= {start} AND rowid < {stop}"
            columns: ColumnBlock = workspace.sql.execute(query).fetchnumpy()
        return {
            name: np.where(column.mask, None, column.data) if np.ma.isMaskedArray(column) else column  # type: ignore[call-overload]
            for name, column in columns.items()
        }

    def find_tie_end(self, index: int, sort_value: float) -> int:
        """Return the index after the last sorted row with `sort_value`, which row `index` has."""
        if not self._workspace:
            return int(self._sorted["sort_value"].searchsorted(sort_value, "right"))
        with self._use_workspace() as workspace:
            query = f"SELECT count(*) FROM sorted WHERE rowid >= {index} AND sort_value = $1"
            return index + int(workspace.sql.execute(query, [sort_value]).fetchall()[0][0])

    def close(self) -> None:
        self._exit_stack.close()

    def _take_buffered_rows(self) -> ColumnBlock:
        """Return the buffered rows as one block. An empty block remains, which preserves the column types."""
        rows = concatenate_blocks(self._blocks)
        self._blocks = [{name: column[:0].copy() for name, column in rows.items()}]
        return rows

    @contextmanager
    def _use_workspace(self) -> Iterator[Workspace]:
        """Open the workspace on first use. An error closes it, which translates DuckDB's exceptions."""
        self._workspace = self._workspace or self._exit_stack.enter_context(open_workspace())
        try:
            yield self._workspace
        except BaseException:
            with self._exit_stack:
                raise
