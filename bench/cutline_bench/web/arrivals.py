"""Open-loop load: requests fall due at a fixed rate, whether or not the service keeps up.

Latency counts from when a request was due, not from when it was sent. A stall therefore shows in every
request that it delays, which a closed loop such as wrk's would hide.
"""

import asyncio
import re
import time
from collections import deque
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from cutline_bench.web.generators import CONNECTIONS, LoadTestResult

#: How long after the last request is due an answer still counts.
_RESPONSE_TIMEOUT_S = 5.0
_TICK_S = 0.001
_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


def run_open_loop(url: str, requests: Sequence[bytes], per_s: float) -> LoadTestResult:
    """Send each request once. One that is refused or never answered is an error."""
    return asyncio.run(_OpenLoopRunner(requests, per_s).run(url))


class _OpenLoopRunner:
    def __init__(self, requests: Sequence[bytes], per_s: float) -> None:
        self._requests, self._per_s = requests, per_s
        self._idle: deque[_HttpProtocol] = deque()
        self._answered_s = np.full(len(requests), np.nan)
        self._start_s = 0.0
        self._sent = self._ended = self._succeeded = 0

    async def run(self, url: str) -> LoadTestResult:
        address, loop = urlsplit(url), asyncio.get_running_loop()
        for _ in range(CONNECTIONS):
            _, connection = await loop.create_connection(
                lambda: _HttpProtocol(self), str(address.hostname), address.port or 80
            )
            self._idle.append(connection)
        connections, count = list(self._idle), len(self._requests)
        self._start_s = time.perf_counter()
        while self._ended < count and self._get_elapsed_s() < count / self._per_s + _RESPONSE_TIMEOUT_S:
            self._send_due()
            await asyncio.sleep(_TICK_S)
        end_s = self._get_elapsed_s()
        for connection in connections:
            connection.transport.abort()
        # A request with no answer has waited at least until now.
        waits_s = np.nan_to_num(self._answered_s, nan=end_s) - np.arange(count) / self._per_s
        p50_ms, p99_ms = (1000 * np.percentile(waits_s, [50, 99])).tolist()
        return LoadTestResult(self._succeeded / end_s, p50_ms, p99_ms, count - self._succeeded)

    def on_response(self, connection: "_HttpProtocol", index: int, succeeded: bool) -> None:
        self._answered_s[index] = self._get_elapsed_s()
        self._ended += 1
        self._succeeded += succeeded
        self._idle.append(connection)
        self._send_due()

    def _get_elapsed_s(self) -> float:
        return time.perf_counter() - self._start_s

    def _send_due(self) -> None:
        due = min(len(self._requests), 1 + int(self._get_elapsed_s() * self._per_s))
        while self._sent < due and self._idle:
            connection = self._idle.popleft()
            if not connection.transport.is_closing():
                connection.index = self._sent
                connection.transport.write(self._requests[self._sent])
                self._sent += 1


class _HttpProtocol(asyncio.Protocol):
    """Parses only enough HTTP to find a response's end, because it shares cores with the service."""

    transport: Any
    index: int

    def __init__(self, runner: _OpenLoopRunner) -> None:
        self._runner, self._buffer = runner, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        head, gap, body = self._buffer.partition(b"\r\n\r\n")
        if gap and (length := _CONTENT_LENGTH.search(head)) and len(body) >= int(length[1]):
            self._buffer = b""
            self._runner.on_response(self, self.index, head.startswith(b"HTTP/1.1 2"))
