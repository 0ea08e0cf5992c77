"""The result of `export`: a generator of standings that can also be collected into a data frame."""

from collections.abc import AsyncGenerator, Awaitable, Generator, Iterator
from contextlib import aclosing, closing
from typing import TYPE_CHECKING, Any

from cutline.model.results import Standing
from cutline_base.frames import build_frame
from cutline_base.tables import ColumnarResult

if TYPE_CHECKING:
    from cutline.ops.transfer.export_block import ExportBlock

#: Converting this many rows to standings does not block an event loop for long.
_STANDINGS_PER_CHUNK = 1000


class _BlockCursor:
    """The position in the current block, so that a frame has only the rows that were not yet iterated."""

    def __init__(self) -> None:
        self._block: ExportBlock | None = None
        self._next_row = 0

    def iter_chunks(self, block: "ExportBlock") -> Iterator[Iterator[Standing]]:
        self._block, self._next_row = block, 0
        for start in range(0, block.row_count, _STANDINGS_PER_CHUNK):
            yield self._count_rows(block.slice_rows(start, start + _STANDINGS_PER_CHUNK).build_standings())

    def _count_rows(self, standings: list[Standing]) -> Iterator[Standing]:
        for standing in standings:
            self._next_row += 1
            yield standing

    def join_remaining_rows(self, later_blocks: "list[ExportBlock]") -> "ExportBlock | None":
        """Return the unread rows as one block, or None if the export failed before its first block."""
        blocks = later_blocks
        if self._block:
            blocks = [self._block.slice_rows(self._next_row, self._block.row_count), *blocks]
        return blocks[0].append_blocks(blocks[1:]) if blocks else None

    def close(self) -> None:
        """Discard the unread rows, but keep the names and types of the columns."""
        self._block = self._block and self._block.slice_rows(0, 0)


def _build_frame(block: "ExportBlock | None", library: str) -> Any:
    return build_frame(block.build_frame_columns() if block else {}, library)


class Export(Generator[Standing], ColumnarResult):
    def __init__(self, blocks: "Generator[ExportBlock]") -> None:
        self._blocks, self._cursor = blocks, _BlockCursor()
        self._standings = _iter_standings(blocks, self._cursor)

    def __iter__(self) -> Generator[Standing]:
        return self._standings

    def send(self, value: None, /) -> Standing:
        return self._standings.send(value)

    def throw(self, *error: Any) -> Standing:
        return self._standings.throw(*error)

    def _collect_rows(self) -> "ExportBlock | None":
        with closing(self._standings):
            return self._cursor.join_remaining_rows(list(self._blocks))

    def table(self) -> dict[str, list[Any]]:
        return block.build_table() if (block := self._collect_rows()) else {}

    def to_pandas(self) -> Any:
        return _build_frame(self._collect_rows(), "pandas")

    def to_polars(self) -> Any:
        return _build_frame(self._collect_rows(), "polars")

    def to_arrow(self) -> Any:
        return _build_frame(self._collect_rows(), "pyarrow")


def _iter_standings(blocks: "Generator[ExportBlock]", cursor: _BlockCursor) -> Generator[Standing]:
    with closing(blocks), closing(cursor):
        for block in blocks:
            for chunk in cursor.iter_chunks(block):
                yield from chunk


class AsyncExport(AsyncGenerator[Standing]):
    def __init__(self, blocks: "AsyncGenerator[ExportBlock]") -> None:
        self._blocks, self._cursor = blocks, _BlockCursor()
        self._standings = _iter_standings_async(blocks, self._cursor)

    def __aiter__(self) -> AsyncGenerator[Standing]:
        return self._standings

    async def asend(self, value: None, /) -> Standing:
        return await self._standings.asend(value)

    async def athrow(self, *error: Any) -> Standing:
        return await self._standings.athrow(*error)

    async def aclose(self) -> None:
        await self._standings.aclose()

    async def _collect_frame(self, library: str) -> Any:
        async with aclosing(self._standings):
            blocks = [block async for block in self._blocks]
            return _build_frame(self._cursor.join_remaining_rows(blocks), library)

    def to_pandas(self) -> Awaitable[Any]:
        return self._collect_frame("pandas")

    def to_polars(self) -> Awaitable[Any]:
        return self._collect_frame("polars")

    def to_arrow(self) -> Awaitable[Any]:
        return self._collect_frame("pyarrow")


async def _iter_standings_async(
    blocks: "AsyncGenerator[ExportBlock]", cursor: _BlockCursor
) -> AsyncGenerator[Standing]:
    import asyncio

    async with aclosing(blocks):
        with closing(cursor):
            async for block in blocks:
                for chunk in cursor.iter_chunks(block):
                    for standing in chunk:
                        yield standing
                    await asyncio.sleep(0)
