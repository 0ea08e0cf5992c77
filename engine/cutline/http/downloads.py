"""Streams an export, a thousand rows at a time."""

import asyncio
import io
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Self

from starlette.types import Receive, Scope, Send

from cutline.aio import Board
from cutline.http.responses import NO_SNIFF
from cutline.model.options import Options
from cutline.model.results import Standing

MEDIA_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv"}
_CHUNK_ROWS = 1000


async def _read_chunk(standings: AsyncIterator[Standing]) -> list[Standing]:
    chunk: list[Standing] = []
    while len(chunk) < _CHUNK_ROWS and (standing := await anext(standings, None)):
        chunk.append(standing)
    return chunk


class ExportResponse:
    status = 200

    def __init__(
        self, options: Options, first: list[Standing], rest: AsyncGenerator[Standing], format: str
    ) -> None:
        self._options = options
        self._first = first
        self._rest = rest
        self._format = format

    @classmethod
    async def start(cls, board: Board, standings: AsyncGenerator[Standing], format: str) -> Self:
        """Read the first chunk before responding, so that a rejection or an outage gets an error status.

        An export has finished reading Redis before it yields its first row.
        """
        first = await _read_chunk(standings)
        return cls(board.options, first, standings, format)

    def _encode_chunk(self, chunk: list[Standing], header: bool) -> bytes:
        from cutline.files.file_export import get_export_columns, to_export_rows
        from cutline.formats.writers import write_rows

        rows, stream = to_export_rows(self._options, chunk), io.BytesIO()
        write_rows(stream, get_export_columns(self._options), rows, self._format, header=header)
        return stream.getvalue()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        media_type = f"{MEDIA_TYPES[self._format]}; charset=utf-8".encode()
        headers = [(b"content-type", media_type), (b"cache-control", b"no-store"), NO_SNIFF]
        chunk = self._first
        header = True
        disconnected = asyncio.create_task(_wait_for_disconnect(receive))
        try:
            async with aclosing(self._rest):
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                while (chunk or header) and scope["method"] != "HEAD" and not disconnected.done():
                    body = await asyncio.to_thread(self._encode_chunk, chunk, header)
                    await send({"type": "http.response.body", "body": body, "more_body": True})
                    chunk, header = await _read_chunk(self._rest), False
            await send({"type": "http.response.body", "body": b""})
        finally:
            disconnected.cancel()


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
