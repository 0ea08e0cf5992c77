"""Opens a blocking database."""

from pathlib import Path
from typing import Unpack

from cutline.client.blocking.database import Database
from cutline.errors import InvalidInput
from cutline.transport.settings import ConnectionSettings, ConnectOptions


def connect(target: object = "redis://localhost:6379", **options: Unpack[ConnectOptions]) -> Database:
    """Connect by a URL, or as a redis-py client does. It finds out whether the server is a cluster.

    docs/operations.md describes the options.

    Raises `InvalidInput` for a bad URL or option, `Unavailable` if nothing answers, and `UnsuitableServer`
    if the server's version or settings are unsupported.
    """
    settings = ConnectionSettings.parse(options)
    if settings.gather_ms:
        raise InvalidInput("gather_ms is for cutline.aio, since only that client gathers calls", "gather_ms")
    return Database(target, settings).__enter__()


def embedded(data_dir: str | Path | None = None, **options: Unpack[ConnectOptions]) -> Database:
    """Connect to the private, durable server of this directory, starting it if necessary.

    Raises `UnsuitableServer` if no server can be found or started there, and what `connect` does.
    """
    return connect(ensure_embedded_server(data_dir, options), **options)


def ensure_embedded_server(data_dir: str | Path | None, options: ConnectOptions) -> str:
    from cutline import server

    # Validate the options first, so that an invalid one does not start a server.
    ConnectionSettings.parse(options)
    return server.ensure(data_dir)
