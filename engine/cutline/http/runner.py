"""Runs the service in Granian's worker processes."""

import asyncio
import gc
import ipaddress
import logging
import multiprocessing
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from tempfile import TemporaryDirectory
from types import FrameType
from typing import TYPE_CHECKING

from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels

from cutline.errors import InvalidInput
from cutline.http import limits
from cutline.http.settings import ServiceSettings

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from cutline.http.service import Service

_BACKLOG = 4096
#: At the default threshold, collections keep scanning the requests in progress, which have no cycles.
_GC_THRESHOLD = 20_000


def resolve_listen_address(host: str, port: int, missing_key: str | None) -> tuple[str, int]:
    """Return the address and port to listen on, if they are allowed and free. Port 0 picks a free one.

    `missing_key` describes the key that must be set before other machines may reach the service.
    """
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if missing_key and not ipaddress.ip_address(address[0]).is_loopback:
            raise InvalidInput(f"other machines can reach {host}, so it needs {missing_key}", "host")
        # Granian sets SO_REUSEPORT, and would silently share the port with another service.
        with socket.create_server(address, family=family) as trial:
            return trial.getsockname()[0], trial.getsockname()[1]
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot listen on {host}, port {port}: {error}", "host") from None


def run_server(settings: ServiceSettings, address: str, port: int, workers: int = 1) -> None:
    """Serve on the result of `resolve_listen_address` until SIGINT or SIGTERM. Call it in the main thread."""
    server = Granian(
        "cutline",
        address,
        port,
        interface=Interfaces.ASGI,
        workers=workers,
        http=HTTPModes.http1,
        websockets=False,
        backlog=_BACKLOG,
        # Above the service's own limits, so that it is the service that refuses, with a problem document.
        backpressure=2 * (limits.MAX_REQUESTS_IN_FLIGHT + limits.MAX_STREAMS),
        log_level=LogLevels.warning,
        respawn_failed_workers=True,
        workers_kill_timeout=round(limits.BODY_TIMEOUT_S + 5 * settings.timeout_s),
    )
    with TemporaryDirectory(prefix="cutline-metrics-") as metrics_directory:
        server.serve(target_loader=partial(_load_app, settings, metrics_directory), wrap_loader=False)


def _load_app(settings: ServiceSettings, metrics_directory: str) -> "ASGIApp":
    # prometheus_client reads this when it is imported.
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_directory
    from cutline.http.app import create_app

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger("cutline").addHandler(handler)
    gc.set_threshold(_GC_THRESHOLD)
    return create_app(settings, _run_worker_lifespan, log_generated_key=False)


@asynccontextmanager
async def _run_worker_lifespan(service: "Service") -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    # ASGI reports a shutdown only after the last request has ended, and an event stream never ends.
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def end_streams(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(service.broadcasts.close)
        if callable(handler := previous[signal.Signals(number)]):
            handler(number, frame)

    for number in previous:
        signal.signal(number, end_streams)

    if parent := multiprocessing.parent_process():

        def on_parent_exit() -> None:
            """Stop this worker, which would otherwise keep the port after its parent was killed."""
            loop.remove_reader(parent.sentinel)
            signal.raise_signal(signal.SIGTERM)

        loop.add_reader(parent.sentinel, on_parent_exit)
    async with service.running():
        yield
