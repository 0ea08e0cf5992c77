"""The asyncio client, with the same names as the blocking one.

Concurrent calls of `submit`, `standing` and `standing_of` are batched into shared script calls.
"""

from pathlib import Path
from typing import Unpack

from cutline.client.aio.database import Board, Database
from cutline.client.connection import ensure_embedded_server
from cutline.transport.settings import ConnectionSettings, ConnectOptions

__all__ = ["Board", "Database", "connect", "embedded"]

Board.__module__ = Database.__module__ = __name__


def connect(target: object = "redis://localhost:6379", **options: Unpack[ConnectOptions]) -> Database:
    """Connect by a URL, or with the settings of a `redis.asyncio` client. A cluster is detected.

    Awaiting the result, or entering it with `async with`, checks the server. Otherwise the first call does.

    Raises `InvalidInput` for a bad URL or option.
    """
    return Database(target, ConnectionSettings.parse(options))


def embedded(data_dir: str | Path | None = None, **options: Unpack[ConnectOptions]) -> Database:
    """Connect to the private, durable server of `data_dir`. Starting it blocks, so call this at startup.

    Raises `UnsuitableServer` if no server can be installed or started.
    """
    return connect(ensure_embedded_server(data_dir, options), **options)
