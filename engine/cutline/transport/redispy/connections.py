"""Reads and writes directly on the socket of a connection that redis-py has opened.

redis-py handles connecting, TLS and authentication. Its reader costs a few microseconds per reply, which is
more than Redis takes to produce one.
"""

import select
import time
from typing import Any

import hiredis
from redis import exceptions
from redis._parsers.base import BaseParser

_BUFFER_BYTES = 1 << 16
_SPIN_S = 80e-6
_MAX_SPIN_CREDIT, _SPIN_CREDIT_PER_WAIT = 4, 1 / 256


class _ReplyParser:
    """Parses replies. An error reply becomes one of redis-py's exceptions, which is not raised."""

    def __init__(self) -> None:
        #: The errors among the replies to the last request.
        self.errors: list[Exception] = []
        errors = self.errors

        def parse_error(message: str) -> Exception:
            errors.append(BaseParser.parse_error(message))  # type: ignore[no-untyped-call]
            return errors[-1]

        self._reader = hiredis.Reader(protocolError=exceptions.InvalidResponse, replyError=parse_error)

    def skip_replies(self) -> None:
        """Discard the replies that are already buffered."""
        while self._reader.gets() is not False:
            pass


class BlockingConnection(_ReplyParser):
    """Its methods raise `RedisError` if the connection fails. It must then be disconnected."""

    def __init__(self, raw_connection: Any, timeout_s: float) -> None:
        super().__init__()
        self._raw_connection, self._socket, self._timeout_s = raw_connection, raw_connection._sock, timeout_s  # noqa: SLF001
        self._buffer = bytearray(_BUFFER_BYTES)
        self._spin_credit: float = 1
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def disconnect(self) -> None:
        self._raw_connection.disconnect()

    def is_open(self) -> bool:
        """Return whether an idle connection is usable. Pending TLS data does not mean that it is closed."""
        try:
            return not (self._poll.poll(0) and self._raw_connection.can_read())
        except exceptions.RedisError:
            return False

    def _set_timeout(self, seconds: float) -> None:
        # Changing the timeout costs a system call. A 10% tolerance avoids it on every first attempt.
        if not 0.9 * self._timeout_s < seconds <= self._timeout_s:
            self._socket.settimeout(seconds)
            self._timeout_s = seconds

    def _spin_wait(self) -> None:
        """Busy-wait for the reply for up to `_SPIN_S`.

        A server on the same machine replies in less time than a thread takes to sleep and wake. Where replies
        take longer, the spin credit runs out, and only one wait in a few hundred spins.
        """
        poll, until = self._poll.poll, time.perf_counter() + _SPIN_S
        while not poll(0):
            if time.perf_counter() > until:
                self._spin_credit -= 1
                return
        if self._spin_credit < _MAX_SPIN_CREDIT:
            self._spin_credit += 0.25

    def send(self, data: bytes, timeout_s: float) -> None:
        self.errors.clear()
        try:
            if timeout_s != self._timeout_s:
                self._set_timeout(timeout_s)
            # Unlike `sendall`, this applies the timeout to each chunk and not to the whole request.
            sent = self._socket.send(data)
            while sent < len(data):
                sent += self._socket.send(memoryview(data)[sent:])
        except OSError as error:
            raise _to_redis_error(error) from error

    def receive(self, replies: list[Any], reply_count: int, deadline: float, min_timeout_s: float) -> None:
        """Read until `replies` has `reply_count` items. Even past `deadline`, a read gets `min_timeout_s`."""
        reader, buffer = self._reader, self._buffer
        try:
            while len(replies) < reply_count:
                reply = reader.gets()
                if reply is not False:
                    replies.append(reply)
                    continue
                if self._spin_credit > 0:
                    self._spin_wait()
                else:
                    self._spin_credit += _SPIN_CREDIT_PER_WAIT
                remaining_s = deadline - time.monotonic()
                if not 0.9 * self._timeout_s < remaining_s <= self._timeout_s:
                    self._set_timeout(max(remaining_s, min_timeout_s))
                size = self._socket.recv_into(buffer)
                if not size:
                    raise exceptions.ConnectionError("Connection closed by server.")
                reader.feed(buffer, 0, size)  # type: ignore[arg-type]
        except OSError as error:
            raise _to_redis_error(error) from error


class AsyncConnection(_ReplyParser):
    """The asyncio counterpart of `BlockingConnection`. The caller sets the timeouts."""

    def __init__(self, raw_connection: Any) -> None:
        super().__init__()
        self._raw_connection = raw_connection
        self._stream_reader, self._stream_writer = raw_connection._reader, raw_connection._writer  # noqa: SLF001

    async def disconnect(self) -> None:
        await self._raw_connection.disconnect(nowait=True)

    async def is_open(self) -> bool:
        try:
            return not await self._raw_connection.can_read()
        except exceptions.RedisError:
            return False

    def send(self, data: bytes) -> None:
        self.errors.clear()
        if self._stream_writer.is_closing():
            raise exceptions.ConnectionError("Connection closed by server.")
        self._stream_writer.write(data)

    async def receive(self, replies: list[Any], reply_count: int) -> None:
        reader = self._reader
        while len(replies) < reply_count:
            reply = reader.gets()
            if reply is not False:
                replies.append(reply)
                continue
            try:
                data = await self._stream_reader.read(1 << 20)
            except OSError as error:
                raise _to_redis_error(error) from error
            if not data:
                raise exceptions.ConnectionError("Connection closed by server.")
            reader.feed(data)


def _to_redis_error(error: OSError) -> exceptions.RedisError:
    if isinstance(error, TimeoutError):
        return exceptions.TimeoutError("no reply in time")
    return exceptions.ConnectionError(f"the connection failed: {error}")
