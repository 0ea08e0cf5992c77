"""A TCP proxy that injects network faults into real connections."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from support.servers.single import HOST, ClosingContext


@dataclass
class _ProxyFault:
    remaining: float
    matching: bytes
    skip: int
    deliver: bool
    disconnect: bool


class FaultProxy(ClosingContext):
    """Listens at `url` and forwards to the single server at `upstream_url`.

    `round_trips` counts each time a client starts to send on a new connection or after a reply. `dropped`
    counts the injected faults, and `last_dropped` is the request that triggered the last one.
    """

    def __init__(self, upstream_url):
        upstream = urlsplit(upstream_url)
        self.upstream = (upstream.hostname, upstream.port)
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.url = upstream_url.replace(f":{upstream.port}", f":{self.port}")
        self.round_trips = 0
        self.dropped = 0
        self.last_dropped = b""
        self._fault = None
        self._connections = set()
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def drop_replies(self, count=1, *, matching=b"EVAL", skip=0, disconnect=True):
        """Forward the next `count` requests that contain `matching`, after `skip`, and drop their replies.

        The connection is then closed, or with `disconnect=False` left open and silent.
        `count` may be `math.inf`.
        """
        self._fault = _ProxyFault(count, matching, skip, deliver=True, disconnect=disconnect)

    def drop_requests(self, count=1, *, matching=b"EVAL", skip=0, disconnect=True):
        """Act like `drop_replies`, but do not forward the request to the server."""
        self._fault = _ProxyFault(count, matching, skip, deliver=False, disconnect=disconnect)

    def mute_connections(self, *, after):
        """Drop all further replies on the open connections whose last request contained `after`."""
        for connection in list(self._connections):
            if after in connection.request:
                connection.fault = _ProxyFault(0, after, 0, deliver=True, disconnect=False)

    def clear_fault(self):
        self._fault = None

    def close_connections(self):
        for connection in list(self._connections):
            connection.disconnect()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.close_connections()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self.upstream) as server:
            connection = _ProxyConnection(client, server)
            self._connections.add(connection)
            replies = threading.Thread(target=self._forward_replies, args=(connection,), daemon=True)
            replies.start()
            self._forward_requests(connection)
            replies.join()
            self._connections.discard(connection)

    def _forward_requests(self, connection):
        with suppress(OSError):
            while data := connection.client.recv(1 << 20):
                with self._lock:
                    self.round_trips += connection.answered
                    connection.answered, connection.request = False, data
                    connection.fault = connection.fault or self._match_fault(data)
                if connection.fault is None or connection.fault.deliver:
                    connection.server.sendall(data)
                elif connection.fault.disconnect:
                    break
        connection.disconnect()

    def _forward_replies(self, connection):
        with suppress(OSError):
            while data := connection.server.recv(1 << 20):
                if connection.fault is None:
                    connection.answered = True
                    connection.client.sendall(data)
                elif connection.fault.disconnect:
                    break
        connection.disconnect()

    def _match_fault(self, data):
        fault = self._fault
        if fault is None or fault.remaining <= 0 or fault.matching not in data:
            return None
        if fault.skip:
            fault.skip -= 1
            return None
        fault.remaining -= 1
        self.dropped += 1
        self.last_dropped = data
        return fault


class _ProxyConnection:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.answered = True
        self.request = b""
        self.fault = None
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def disconnect(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
